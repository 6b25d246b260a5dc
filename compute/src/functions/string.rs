//! Functions that build, cut and search strings. Positions count characters, from 1.

use std::ops::Range;

use memchr::memmem;

use super::Param::{Any, Int, OwnText, Text};
use super::{Args, Binding, Definition, MANY, returns, strict, total};
use crate::expr::vector::{Operands, Vector};
use crate::{Cell, Collation, ColumnBuilder, DataType, PhysicalType, Result, Value};

pub const FUNCTIONS: &[Definition] = &[
    strict("length", 1..=1, &[OwnText], count_type, |args| {
        count(args.collation(0).encode(args.bytes(0)).len())
    })
    .alias(&["octet_length"])
    .no_new_nulls(),
    strict("bit_length", 1..=1, &[OwnText], count_type, |args| {
        count(8 * args.collation(0).encode(args.bytes(0)).len())
    })
    .no_new_nulls(),
    strict("char_length", 1..=1, &[OwnText], count_type, |args| {
        count(args.collation(0).char_count(args.bytes(0)))
    })
    .alias(&["character_length"])
    .no_new_nulls(),
    strict("concat", 1..=MANY, &[Text], joined_type, |args| join(args, b"", args.values.iter())),
    total("concat_ws", 2..=MANY, &[Text], separated_type, |args| match args.values[0].as_bytes() {
        Some(separator) => join(args, separator, args.values[1..].iter()),
        None => Ok(Value::Null),
    }),
    strict("upper", 1..=1, &[Text], returns::same_text, |args| {
        map_case(args, u8::to_ascii_uppercase, char::to_uppercase)
    })
    .alias(&["ucase"]),
    strict("lower", 1..=1, &[Text], returns::same_text, |args| {
        map_case(args, u8::to_ascii_lowercase, char::to_lowercase)
    })
    .alias(&["lcase"]),
    strict("substring", 2..=3, &[Text, Int], part_type, |args| {
        part(args, args.int(1), args.int_or(2, i64::MAX))
    })
    .kernel(|operands| {
        part_kernel(
            operands,
            operands.scalar(1)?.as_i64()?,
            if operands.vectors.len() > 2 { operands.scalar(2)?.as_i64()? } else { i64::MAX },
        )
    })
    .alias(&["substr", "mid"]),
    strict("left", 2..=2, &[Text, Int], part_type, |args| part(args, 1, args.int(1)))
        .kernel(|operands| part_kernel(operands, 1, operands.scalar(1)?.as_i64()?)),
    strict("right", 2..=2, &[Text, Int], part_type, |args| {
        let kept = args.int(1).clamp(0, args.collation(0).char_count(args.bytes(0)) as i64);
        part(args, -kept, kept)
    }),
    strict("substring_index", 3..=3, &[Text, Text, Int], returns::same_text, substring_index),
    strict("trim", 1..=2, &[Text], returns::same_text, |args| trim(args, true, true)),
    strict("ltrim", 1..=2, &[Text], returns::same_text, |args| trim(args, true, false)),
    strict("rtrim", 1..=2, &[Text], returns::same_text, |args| trim(args, false, true)),
    strict(
        "lpad",
        3..=3,
        &[Text, Int, Text],
        |call| sized_type(call, 1, 1),
        |args| pad(args, true),
    ),
    strict(
        "rpad",
        3..=3,
        &[Text, Int, Text],
        |call| sized_type(call, 1, 1),
        |args| pad(args, false),
    ),
    strict(
        "repeat",
        2..=2,
        &[Text, Int],
        |call| sized_type(call, 1, call.chars(0)),
        |args| repeat(args, args.bytes(0), args.int(1)),
    ),
    strict(
        "space",
        1..=1,
        &[Int],
        |call| sized_type(call, 0, 1),
        |args| repeat(args, b" ", args.int(0)),
    ),
    strict("reverse", 1..=1, &[Text], returns::same_text, |args| match args.collation(0) {
        Collation::Binary => Ok(args.bytes(0).iter().rev().copied().collect::<Vec<_>>().into()),
        _ => Ok(args.str(0).chars().rev().collect::<String>().into()),
    }),
    strict(
        "replace",
        3..=3,
        &[Text],
        |call| call.text(call.chars(0).saturating_mul(call.chars(2).max(1))),
        replace,
    ),
    strict(
        "insert",
        4..=4,
        &[Text, Int, Int, Text],
        |call| call.text(call.chars(0) + call.chars(3)),
        insert,
    ),
    strict("locate", 2..=3, &[Text, Text, Int], count_type, |args| {
        locate(args, 0, 1, args.int_or(2, 1))
    }),
    strict("instr", 2..=2, &[Text], count_type, |args| locate(args, 1, 0, 1)),
    strict("strcmp", 2..=2, &[Text], count_type, |args| {
        Ok((args.collation(0).compare(args.bytes(0), args.bytes(1)) as i64).into())
    }),
    strict("find_in_set", 2..=2, &[Text], count_type, |args| {
        let mut items =
            args.bytes(1).split(|byte| *byte == b',').filter(|_| !args.bytes(1).is_empty());
        count(
            items
                .position(|item| args.collation(0).compare(item, args.bytes(0)).is_eq())
                .map_or(0, |position| position + 1),
        )
    }),
    total(
        "elt",
        2..=MANY,
        &[Int, Text],
        |call| {
            call.text((1..call.args.len()).map(|position| call.chars(position)).max().unwrap_or(0))
        },
        |args| {
            Ok(args
                .values
                .get(args.int(0) as usize)
                .filter(|_| args.int(0) > 0)
                .cloned()
                .unwrap_or_default())
        },
    ),
    total("make_set", 2..=MANY, &[Int, Text], joined_type, |args| {
        let chosen =
            args.values[1..].iter().zip(0..64).filter(|(_, bit)| args.wide_int(0) >> bit & 1 == 1);
        if args.values[0].is_null() {
            Ok(Value::Null)
        } else {
            join(args, b",", chosen.map(|(value, _)| value))
        }
    }),
    strict("export_set", 3..=5, &[Int, Text, Text, Text, Int], returns::long_text, |args| {
        let bits = 0..(args.int_or(4, 64) as u64).min(64);
        let separator = if args.values.len() > 3 { args.bytes(3) } else { b"," };
        join(
            args,
            separator,
            bits.map(|bit| &args.values[2 - (args.wide_int(0) >> bit & 1) as usize]),
        )
    }),
    total("quote", 1..=1, &[Text], |call| call.text(2 * call.chars(0) + 4), quote),
    strict("soundex", 1..=1, &[Text], |call| call.text(call.chars(0).max(4)), soundex),
    strict(
        "weight_string",
        1..=1,
        &[OwnText],
        |call| call.binary(128 * call.chars(0)),
        |args| {
            let weights = args.collation(0).weight_string(args.bytes(0));
            args.bounded(weights.len(), || weights)
        },
    ),
    total("collation", 1..=1, &[Any], returns::short_text, |args| {
        Ok(args.collation(0).name().into())
    }),
    total("charset", 1..=1, &[Any], returns::short_text, |args| {
        Ok(args.collation(0).charset().into())
    }),
    total("coercibility", 1..=1, &[Any], count_type, |args| {
        Ok((args.arg_type(0).coercibility as i64).into())
    }),
];

fn count_type(_: &mut Binding) -> Result<DataType> {
    Ok(DataType::bigint().with_length(11))
}

fn count(count: usize) -> Result<Value> {
    Ok((count as i64).into())
}

fn joined_type(call: &mut Binding) -> Result<DataType> {
    call.text(
        (0..call.args.len()).map(|position| call.chars(position)).sum::<u64>()
            + if call.name == "concat" { 0 } else { call.args.len() as u64 },
    )
}

fn separated_type(call: &mut Binding) -> Result<DataType> {
    call.text(
        (1..call.args.len()).map(|position| call.chars(position) + call.chars(0)).sum::<u64>()
            - call.chars(0),
    )
}

/// A string as long as an argument, if that is known, times `unit_chars`.
fn sized_type(call: &Binding, position: usize, unit_chars: u64) -> Result<DataType> {
    call.text(
        call.constant(position)
            .map_or(u64::MAX, |count| count.as_u64().unwrap_or(0))
            .saturating_mul(unit_chars),
    )
}

fn part_type(call: &mut Binding) -> Result<DataType> {
    let limit = call
        .constant(if call.name == "substring" { 2 } else { 1 })
        .and_then(|limit| limit.as_u64());
    call.text(call.chars(0).min(limit.unwrap_or(u64::MAX)))
}

/// Skips NULLs.
fn join<'a>(
    args: &Args<'_>,
    separator: &[u8],
    parts: impl Iterator<Item = &'a Value>,
) -> Result<Value> {
    let parts: smallvec::SmallVec<[&[u8]; 8]> = parts.filter_map(Value::as_bytes).collect();
    let bytes = parts.iter().map(|part| part.len() + separator.len()).sum::<usize>();
    args.bounded(bytes.saturating_sub(separator.len()), || parts.join(separator))
}

/// A character whose other case is several characters, such as `ß`, stays as it is.
fn map_case<I: ExactSizeIterator<Item = char>>(
    args: &Args<'_>,
    ascii: fn(&u8) -> u8,
    unicode: fn(char) -> I,
) -> Result<Value> {
    let (text, collation) = (args.bytes(0), args.collation(0));
    if collation == Collation::Binary {
        return Ok(args.values[0].clone());
    }
    if text.is_ascii() {
        return Ok(text.iter().map(ascii).collect::<Vec<_>>().into());
    }
    let map = |character| {
        unicode(character)
            .next()
            .filter(|other| {
                (unicode(character).len() == 1 || character == 'İ') && collation.holds(*other)
            })
            .unwrap_or(character)
    };
    Ok(args.str(0).chars().map(map).collect::<String>().into())
}

/// The bytes of `length` characters from `position`, which counts from the end if it is negative.
fn char_range(text: &[u8], collation: Collation, position: i64, length: i64) -> Range<usize> {
    let skipped =
        if position < 0 { collation.char_count(text) as i64 + position } else { position - 1 };
    if skipped < 0 || length <= 0 {
        return 0..0;
    }
    let start = collation.prefix_bytes(text, skipped as usize);
    start..start + collation.prefix_bytes(&text[start..], length as usize)
}

fn part(args: &Args<'_>, position: i64, length: i64) -> Result<Value> {
    Ok(args.slice(0, char_range(args.bytes(0), args.collation(0), position, length)))
}

fn part_kernel(operands: &Operands<'_>, position: i64, length: i64) -> Option<Vector> {
    let mut parts = ColumnBuilder::new(PhysicalType::Binary, operands.rows);
    for text in operands.strings(0)? {
        let part = text.map(|text| {
            Cell::Bytes(&text[char_range(text, operands.ty.collation, position, length)])
        });
        parts.push_cell(part.unwrap_or(Cell::Null(PhysicalType::Binary)));
    }
    parts.finish().ok().map(Vector::Array)
}

fn substring_index(args: &Args<'_>) -> Result<Value> {
    let (text, delimiter, count) = (args.bytes(0), args.bytes(1), args.int(2));
    let skipped = count.unsigned_abs().saturating_sub(1) as usize;
    Ok(args.slice(
        0,
        match count {
            _ if count == 0 || delimiter.is_empty() => 0..0,
            1.. => 0..memmem::find_iter(text, delimiter).nth(skipped).unwrap_or(text.len()),
            _ => {
                let starts: Vec<_> = memmem::find_iter(text, delimiter).collect();
                starts.iter().rev().nth(skipped).map_or(0, |start| start + delimiter.len())
                    ..text.len()
            }
        },
    ))
}

fn trim(args: &Args<'_>, leading: bool, trailing: bool) -> Result<Value> {
    let (text, unwanted) =
        (args.bytes(0), if args.values.len() > 1 { args.bytes(1) } else { b" " });
    let mut kept = 0..text.len();
    while leading && !unwanted.is_empty() && text[kept.clone()].starts_with(unwanted) {
        kept.start += unwanted.len();
    }
    while trailing && !unwanted.is_empty() && text[kept.clone()].ends_with(unwanted) {
        kept.end -= unwanted.len();
    }
    Ok(args.slice(0, kept))
}

fn pad(args: &Args<'_>, on_left: bool) -> Result<Value> {
    let (text, filler, collation) = (args.bytes(0), args.bytes(2), args.collation(0));
    let Ok(wanted) = usize::try_from(args.int(1)) else { return Ok(Value::Null) };
    let (missing, filler_chars) =
        (wanted.saturating_sub(collation.char_count(text)), collation.char_count(filler));
    if missing == 0 {
        return part(args, 1, wanted as i64);
    }
    if filler_chars == 0 {
        return Ok("".into());
    }
    let (copies, rest) =
        (missing / filler_chars, &filler[..collation.prefix_bytes(filler, missing % filler_chars)]);
    args.bounded(
        copies.saturating_mul(filler.len()).saturating_add(rest.len() + text.len()),
        || {
            let whole = filler.repeat(copies);
            if on_left { [&whole, rest, text] } else { [text, &whole, rest] }.concat()
        },
    )
}

fn repeat(args: &Args<'_>, text: &[u8], copies: i64) -> Result<Value> {
    let copies = if text.is_empty() { 0 } else { copies.max(0) as usize };
    args.bounded(text.len().saturating_mul(copies), || text.repeat(copies))
}

fn replace(args: &Args<'_>) -> Result<Value> {
    let (text, old, new) = (args.bytes(0), args.bytes(1), args.bytes(2));
    let found = if old.is_empty() { 0 } else { memmem::find_iter(text, old).count() };
    if found == 0 {
        return Ok(args.values[0].clone());
    }
    args.bounded(text.len() - found * old.len() + found * new.len(), || {
        let (mut replaced, mut copied) = (Vec::with_capacity(text.len()), 0);
        for start in memmem::find_iter(text, old) {
            replaced.extend_from_slice(&text[copied..start]);
            replaced.extend_from_slice(new);
            copied = start + old.len();
        }
        replaced.extend_from_slice(&text[copied..]);
        replaced
    })
}

fn insert(args: &Args<'_>) -> Result<Value> {
    let (text, collation, position) = (args.bytes(0), args.collation(0), args.int(1));
    if !(1..=collation.char_count(text) as i64).contains(&position) {
        return Ok(args.values[0].clone());
    }
    let start = collation.prefix_bytes(text, position as usize - 1);
    let end = start + collation.prefix_bytes(&text[start..], args.int(2) as usize);
    args.bounded(text.len() - (end - start) + args.bytes(3).len(), || {
        [&text[..start], args.bytes(3), &text[end..]].concat()
    })
}

fn locate(args: &Args<'_>, needle: usize, haystack: usize, from: i64) -> Result<Value> {
    let (needle, haystack, collation) =
        (args.bytes(needle), args.bytes(haystack), args.collation(0));
    if !(1..=collation.char_count(haystack) as i64 + 1).contains(&from) {
        return count(0);
    }
    let rest = &haystack[collation.prefix_bytes(haystack, from as usize - 1)..];
    let skipped = if collation.is_case_sensitive() || needle.is_empty() {
        memmem::find(rest, needle).map(|at| collation.char_count(&rest[..at]))
    } else if rest.is_ascii() && needle.is_ascii() {
        memmem::find(&rest.to_ascii_lowercase(), &needle.to_ascii_lowercase())
    } else {
        // MySQL compares stretches of the needle's length in bytes, so 'é' finds 'È' but not 'e'.
        let (needle, rest) = (collation.encode(needle), String::from_utf8_lossy(rest));
        let (wanted, is_single_byte) = (collation.decode(&needle), collation.max_char_bytes() == 1);
        rest.char_indices().position(|(start, _)| {
            let rest = &rest[start..];
            let length = if is_single_byte {
                collation.prefix_bytes(rest.as_bytes(), needle.len())
            } else {
                needle.len()
            };
            rest.get(..length)
                .is_some_and(|stretch| collation.compare(stretch.as_bytes(), &wanted).is_eq())
        })
    };
    count(skipped.map_or(0, |skipped| skipped + from as usize))
}

fn quote(args: &Args<'_>) -> Result<Value> {
    let Some(text) = args.values[0].as_bytes() else { return Ok("NULL".into()) };
    let mut quoted = vec![b'\''];
    for byte in text {
        match byte {
            0 => quoted.extend_from_slice(b"\\0"),
            0x1a => quoted.extend_from_slice(b"\\Z"),
            b'\\' | b'\'' => quoted.extend_from_slice(&[b'\\', *byte]),
            _ => quoted.push(*byte),
        }
    }
    quoted.push(b'\'');
    args.bounded(quoted.len(), || quoted)
}

/// MySQL's variant drops vowels before it drops repeats, and does not stop at four characters.
fn soundex(args: &Args<'_>) -> Result<Value> {
    let groups =
        [("BFPV", '1'), ("CGJKQSXZ", '2'), ("DT", '3'), ("L", '4'), ("MN", '5'), ("R", '6')];
    let code_of = |letter: char| {
        groups.iter().find(|(letters, _)| letters.contains(letter)).map(|(_, code)| *code)
    };
    let text = args.str(0).to_ascii_uppercase();
    let mut letters = text.chars().filter(|character| character.is_alphabetic());
    let Some(first) = letters.next() else { return Ok("".into()) };
    let (mut sound, mut last) = (String::from(first), code_of(first));
    for code in letters.filter_map(code_of) {
        if last.replace(code) != Some(code) {
            sound.push(code);
        }
    }
    Ok(format!("{sound:0<4}").into())
}
