//! Optimizer hints: `SELECT /*+ NAME(arguments) ... */`. One that is unknown or malformed is a
//! comment, as it cannot change a result.

use super::Cursor;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hints {
    pub max_execution_ms: Option<u64>,
    /// Each with the alias of a table that it is for, or `None` for every join.
    pub joins: Vec<(JoinMethod, Option<String>)>,
    pub grouping: Option<GroupingMethod>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinMethod {
    Hash,
    Merge,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupingMethod {
    Hash,
    Stream,
}

impl Cursor<'_> {
    /// The hints in the comment that follows the next token.
    pub(super) fn hints(&self) -> Hints {
        let mut hints = Hints::default();
        let comment = self.lexer.text[self.token.end..].trim_ascii_start().strip_prefix(b"/*+");
        let Some(text) = comment.and_then(|rest| rest.get(..memchr::memmem::find(rest, b"*/")?))
        else {
            return hints;
        };
        let mut cursor = Cursor::new(text, self.lexer.options);
        loop {
            let name = cursor.keyword();
            if cursor.advance().is_empty() {
                return hints;
            }
            if cursor.eat_symbol(b'(') {
                cursor.hint(name.as_str(), &mut hints);
            }
        }
    }

    fn hint(&mut self, name: &str, hints: &mut Hints) {
        let mut join = |method| match self.comma_separated(Self::identifier) {
            Ok(aliases) => {
                hints.joins.extend(aliases.into_iter().map(|alias| (method, Some(alias))))
            }
            Err(_) => hints.joins.push((method, None)),
        };
        match name {
            "HASH_JOIN" => join(JoinMethod::Hash),
            "MERGE_JOIN" => join(JoinMethod::Merge),
            "INL_JOIN" => join(JoinMethod::Index),
            "HASH_AGG" => hints.grouping = Some(GroupingMethod::Hash),
            "STREAM_AGG" => hints.grouping = Some(GroupingMethod::Stream),
            "MAX_EXECUTION_TIME" => {
                hints.max_execution_ms = self.unsigned().ok().filter(|limit| *limit > 0)
            }
            _ => {}
        }
    }
}
