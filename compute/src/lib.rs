//! Copra's types, codecs, vectorised expressions and operators.
