//! LIKE and regular expressions.

use regex::bytes::{Regex, RegexBuilder};

use super::Param::{Int, OwnText, Text};
use super::{Args, Definition, MAX_RESULT_BYTES, returns, strict};
use crate::expr::vector::{Operands, Vector};
use crate::{Collation, ErrorCode, LikePattern, Result, SqlError, Value};

/// The most memory that one compiled expression may take.
const MAX_REGEX_BYTES: usize = 8 << 20;

/// MySQL's classes cover all of Unicode, where those of `regex` cover only ASCII.
const POSIX_CLASSES: [(&str, &str); 7] = [
    ("[:alpha:]", r"[\p{Alphabetic}]"),
    ("[:alnum:]", r"[\p{Alphabetic}\d]"),
    ("[:upper:]", r"[\p{Uppercase}]"),
    ("[:lower:]", r"[\p{Lowercase}]"),
    ("[:digit:]", r"[\d]"),
    ("[:space:]", r"[\s]"),
    ("[:punct:]", r"[\p{P}]"),
];

pub const FUNCTIONS: &[Definition] = &[
    strict("like", 2..=3, &[Text, Text, OwnText], returns::boolean, like)
        .kernel(like_kernel)
        .no_new_nulls(),
    strict("regexp_like", 2..=3, &[Text, Text, OwnText], returns::boolean, |args| {
        with_regex(args, 2, |regex| Ok(regex.is_match(args.bytes(0)).into()))
    }),
    strict(
        "regexp_instr",
        2..=6,
        &[Text, Text, Int, Int, Int, OwnText],
        returns::integer,
        regexp_instr,
    ),
    strict("regexp_substr", 2..=5, &[Text, Text, Int, Int, OwnText], returns::same_text, |args| {
        Ok(nth_match(args, 4)?.map_or(Value::Null, |found| args.slice(0, found)))
    }),
    strict(
        "regexp_replace",
        3..=6,
        &[Text, Text, Text, Int, Int, OwnText],
        returns::long_text,
        regexp_replace,
    ),
];

/// `None` if the escape is more than one character.
fn like_pattern(
    pattern: &Value,
    escape: Option<&Value>,
    collation: Collation,
) -> Option<LikePattern> {
    let mut escape = escape.map_or(Some("\\"), Value::as_str)?.chars();
    let character = escape.next();
    escape
        .next()
        .is_none()
        .then(|| LikePattern::new(pattern.as_bytes().unwrap_or_default(), character, collation))
}

fn like(args: &Args<'_>) -> Result<Value> {
    let prepare = || like_pattern(&args.values[1], args.values.get(2), args.collation(0));
    let matched = args
        .with_prepared(&[1, 2], prepare, |pattern| Some(pattern.as_ref()?.matches(args.bytes(0))));
    matched
        .map(Value::from)
        .ok_or_else(|| SqlError::new(ErrorCode::WrongArguments, "Incorrect arguments to ESCAPE"))
}

fn like_kernel(operands: &Operands<'_>) -> Option<Vector> {
    let escape = if operands.vectors.len() > 2 { Some(operands.scalar(2)?) } else { None };
    let (texts, pattern) = (
        operands.strings(0)?,
        like_pattern(operands.scalar(1)?, escape, operands.arg_type(0).collation)?,
    );
    operands.test_strings(texts, |text| pattern.matches(text))
}

fn compile(pattern: &str, flags: &str, collation: Collation) -> Result<Regex> {
    let unicode = POSIX_CLASSES
        .iter()
        .fold(pattern.to_owned(), |text, (posix, class)| text.replace(posix, class));
    let mut builder = RegexBuilder::new(&unicode);
    builder.case_insensitive(!collation.is_case_sensitive()).size_limit(MAX_REGEX_BYTES);
    for flag in flags.chars() {
        match flag {
            'c' | 'i' => builder.case_insensitive(flag == 'i'),
            'm' => builder.multi_line(true),
            'n' => builder.dot_matches_new_line(true),
            'u' => builder.crlf(false),
            _ => {
                return Err(SqlError::new(
                    ErrorCode::WrongArguments,
                    "Incorrect arguments to regexp_like",
                ));
            }
        };
    }
    if pattern.is_empty() {
        return Err(SqlError::new(
            ErrorCode::RegexpIllegalArgument,
            "Illegal argument to a regular expression.",
        ));
    }
    builder.build().map_err(|error| {
        let description = error.to_string();
        match description.rsplit("error: ").next().unwrap_or_default() {
            "unclosed group" | "unopened group" => SqlError::new(
                ErrorCode::RegexpMismatchedParen,
                "Mismatched parenthesis in regular expression.",
            ),
            "unclosed character class" => SqlError::new(
                ErrorCode::RegexpMissingCloseBracket,
                "The regular expression contains an unclosed bracket expression.",
            ),
            reason if reason.contains("not supported") => {
                SqlError::unsupported("look-around and backreferences in regular expressions")
            }
            reason => SqlError::new(
                ErrorCode::RegexpRuleSyntax,
                format!("Syntax error in regular expression: {reason}"),
            ),
        }
    })
}

/// The pattern is the second argument, and its flags are at `flags`.
fn with_regex<R>(
    args: &Args<'_>,
    flags: usize,
    consume: impl FnOnce(&Regex) -> Result<R>,
) -> Result<R> {
    let prepare = || compile(&args.str(1), &args.str(flags), args.collation(0));
    args.with_prepared(&[1, flags], prepare, |regex| consume(regex.as_ref().map_err(Clone::clone)?))
}

/// The byte at which the character position given by an argument starts.
fn search_start(args: &Args<'_>, position: usize) -> Result<usize> {
    let (text, collation) = (args.bytes(0), args.collation(0));
    match args.int_or(position, 1) {
        first @ 1.. if first as usize <= collation.char_count(text) + 1 => {
            Ok(collation.prefix_bytes(text, first as usize - 1))
        }
        _ => Err(SqlError::new(
            ErrorCode::RegexpIndexOutOfBounds,
            "Index out of bounds in regular expression search.",
        )),
    }
}

fn nth_match(args: &Args<'_>, flags: usize) -> Result<Option<std::ops::Range<usize>>> {
    let (start, skipped) = (search_start(args, 2)?, args.int_or(3, 1).max(1) as usize - 1);
    with_regex(args, flags, |regex| {
        Ok(regex
            .find_iter(&args.bytes(0)[start..])
            .nth(skipped)
            .map(|found| start + found.start()..start + found.end()))
    })
}

fn regexp_instr(args: &Args<'_>) -> Result<Value> {
    let wants_end = match args.int_or(4, 0) {
        option @ (0 | 1) => option == 1,
        _ => {
            return Err(SqlError::new(
                ErrorCode::WrongArguments,
                "Incorrect arguments to regexp_instr: return_option must be 1 or 0.",
            ));
        }
    };
    let at = nth_match(args, 5)?.map(|found| if wants_end { found.end } else { found.start });
    Ok(at.map_or(0, |at| args.collation(0).char_count(&args.bytes(0)[..at]) as i64 + 1).into())
}

fn regexp_replace(args: &Args<'_>) -> Result<Value> {
    let (start, occurrence) = (search_start(args, 3)?, args.int_or(4, 0));
    let (mut result, text) = (args.bytes(0)[..start].to_vec(), &args.bytes(0)[start..]);
    let mut copied = 0;
    with_regex(args, 5, |regex| {
        for (groups, _) in regex
            .captures_iter(text)
            .zip(1..)
            .filter(|(_, number)| occurrence <= 0 || *number == occurrence)
        {
            let found = groups.get_match();
            result.extend_from_slice(&text[copied..found.start()]);
            copied = found.end();
            let mut replacement = args.bytes(2).iter().copied().peekable();
            while let Some(byte) = replacement.next().filter(|_| result.len() <= MAX_RESULT_BYTES) {
                match (
                    byte,
                    replacement
                        .next_if(|next| byte == b'\\' || (byte == b'$' && next.is_ascii_digit())),
                ) {
                    (b'$', Some(digit)) => result.extend_from_slice(
                        groups.get(usize::from(digit - b'0')).map_or(&[], |group| group.as_bytes()),
                    ),
                    (_, escaped) => result.push(escaped.unwrap_or(byte)),
                }
            }
        }
        Ok(())
    })?;
    result.extend_from_slice(&text[copied..]);
    args.bounded(result.len(), || result)
}
