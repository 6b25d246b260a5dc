//! Functions that spell bytes as text or back, and digests.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::Digest;

use super::Param::{Int, OwnText};
use super::{Args, Binding, Definition, MANY, returns, strict, total};
use crate::expr::coerce;
use crate::{DataType, ErrorCode, Result, SqlError, Value};

/// TO_BASE64 breaks its lines at this length.
const BASE64_LINE: usize = 76;

pub const FUNCTIONS: &[Definition] = &[
    strict("ascii", 1..=1, &[OwnText], returns::integer, |args| {
        Ok(i64::from(own_bytes(args).first().copied().unwrap_or(0)).into())
    })
    .no_new_nulls(),
    strict("ord", 1..=1, &[OwnText], returns::integer, |args| {
        let (text, collation) = (args.bytes(0), args.collation(0));
        Ok(collation
            .encode(&text[..collation.prefix_bytes(text, 1)])
            .iter()
            .fold(0i64, |code, byte| code << 8 | i64::from(*byte))
            .into())
    }),
    total(
        "char",
        1..=MANY,
        &[Int],
        |call| call.binary(4 * call.args.len() as u64),
        |args| {
            let codes = args.values.iter().filter_map(Value::as_i128).map(|code| code as u32);
            let bytes = codes.flat_map(|code| {
                code.to_be_bytes().into_iter().skip((code | 1).leading_zeros() as usize / 8)
            });
            Ok(bytes.collect::<Vec<_>>().into())
        },
    ),
    strict("hex", 1..=1, &[], hex_type, |args| match args.values[0].as_i128() {
        Some(int) => Ok(format!("{:X}", int as u64).into()),
        None => args.bounded(2 * args.bytes(0).len(), || hex::encode_upper(own_bytes(args)).into()),
    }),
    strict(
        "unhex",
        1..=1,
        &[OwnText],
        |call| call.binary(call.chars(0).div_ceil(2)),
        |args| {
            let padding = &b"0"[..args.bytes(0).len() % 2];
            hex::decode([padding, args.bytes(0)].concat())
                .map_or_else(|_| null_for_incorrect(args), |bytes| Ok(bytes.into()))
        },
    ),
    strict(
        "to_base64",
        1..=1,
        &[OwnText],
        |call| call.text(6 * call.chars(0) + 4),
        |args| {
            let lines = BASE64_STANDARD
                .encode(own_bytes(args))
                .as_bytes()
                .chunks(BASE64_LINE)
                .collect::<Vec<_>>()
                .join(&b'\n');
            args.bounded(lines.len(), || lines)
        },
    ),
    strict(
        "from_base64",
        1..=1,
        &[OwnText],
        |call| call.binary(call.chars(0)),
        |args| {
            let digits: Vec<_> =
                args.bytes(0).iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
            Ok(BASE64_STANDARD.decode(digits).ok().into())
        },
    ),
    strict("crc32", 1..=1, &[OwnText], returns::unsigned, |args| {
        Ok(u64::from(crc32fast::hash(&own_bytes(args))).into())
    }),
    strict("md5", 1..=1, &[OwnText], |call| call.text(32), digest::<md5::Md5>),
    strict("sha1", 1..=1, &[OwnText], |call| call.text(40), digest::<sha1::Sha1>).alias(&["sha"]),
    strict("sha2", 2..=2, &[OwnText, Int], returns::short_text, |args| match args.int(1) {
        224 => digest::<sha2::Sha224>(args),
        0 | 256 => digest::<sha2::Sha256>(args),
        384 => digest::<sha2::Sha384>(args),
        512 => digest::<sha2::Sha512>(args),
        _ => args.null_because(
            ErrorCode::WrongParameters,
            "Incorrect parameters in the call to native function 'sha2'",
        ),
    }),
    strict(
        "random_bytes",
        1..=1,
        &[Int],
        |call| call.binary(1024),
        |args| match args.int(0) {
            count @ 1..=1024 => Ok((0..count).map(|_| rand::random()).collect::<Vec<u8>>().into()),
            _ => Err(SqlError::new(
                ErrorCode::DataOutOfRange,
                "length value is out of range in 'random_bytes'",
            )),
        },
    )
    .volatile(),
    strict(
        "uuid",
        0..=0,
        &[],
        |call| call.text(36),
        |args| Ok(spell_uuid(&new_uuid(args.ctx.now_micros)).into()),
    )
    .volatile(),
    strict("is_uuid", 1..=1, &[OwnText], returns::boolean, |args| {
        Ok(parse_uuid(&args.str(0)).is_some().into())
    }),
    strict(
        "uuid_to_bin",
        1..=2,
        &[OwnText, Int],
        |call| call.binary(16),
        |args| {
            let uuid = parse_uuid(&args.str(0)).ok_or_else(|| incorrect(args))?;
            Ok(if args.int_or(1, 0) == 0 {
                uuid
            } else {
                [&uuid[6..8], &uuid[4..6], &uuid[..4], &uuid[8..]].concat()
            }
            .into())
        },
    ),
    strict(
        "bin_to_uuid",
        1..=2,
        &[OwnText, Int],
        |call| call.text(36),
        |args| match args.bytes(0) {
            uuid if uuid.len() != 16 => Err(incorrect(args)),
            uuid if args.int_or(1, 0) == 0 => Ok(spell_uuid(uuid).into()),
            uuid => {
                Ok(spell_uuid(&[&uuid[4..8], &uuid[2..4], &uuid[..2], &uuid[8..]].concat()).into())
            }
        },
    ),
    strict("inet_aton", 1..=1, &[OwnText], returns::unsigned, |args| {
        parse_short_ipv4(&args.str(0))
            .map_or_else(|| null_for_incorrect(args), |bits| Ok(bits.into()))
    }),
    strict(
        "inet_ntoa",
        1..=1,
        &[Int],
        |call| call.text(31),
        |args| {
            Ok(u32::try_from(args.int(0)).ok().map(|bits| Ipv4Addr::from(bits).to_string()).into())
        },
    ),
    strict(
        "inet6_aton",
        1..=1,
        &[OwnText],
        |call| call.binary(16),
        |args| match args.str(0).parse() {
            Ok(IpAddr::V4(address)) => Ok(address.octets().to_vec().into()),
            Ok(IpAddr::V6(address)) => Ok(address.octets().to_vec().into()),
            Err(_) => null_for_incorrect(args),
        },
    ),
    strict(
        "inet6_ntoa",
        1..=1,
        &[OwnText],
        |call| call.text(39),
        |args| {
            let address = <[u8; 4]>::try_from(args.bytes(0))
                .map(IpAddr::from)
                .or_else(|_| <[u8; 16]>::try_from(args.bytes(0)).map(IpAddr::from));
            Ok(address
                .ok()
                .filter(|_| args.arg_type(0).is_binary_string())
                .map(|address| address.to_string())
                .into())
        },
    ),
    strict("is_ipv4", 1..=1, &[OwnText], returns::boolean, |args| {
        Ok(args.str(0).parse::<Ipv4Addr>().is_ok().into())
    }),
    strict("is_ipv6", 1..=1, &[OwnText], returns::boolean, |args| {
        Ok(args.str(0).parse::<Ipv6Addr>().is_ok().into())
    }),
];

/// The first argument in its character set's encoding.
fn own_bytes<'a>(args: &'a Args<'_>) -> std::borrow::Cow<'a, [u8]> {
    args.collation(0).encode(args.bytes(0))
}

fn hex_type(call: &mut Binding) -> Result<DataType> {
    let arg = &call.args[0];
    let is_number = arg.ty().is_numeric() || coerce::is_count(arg.ty());
    call.args[0] = if is_number { coerce::to_integer(arg) } else { coerce::to_string(arg, None) };
    call.text(if is_number {
        16
    } else {
        2 * call.chars(0) * u64::from(call.ty(0).collation.max_char_bytes())
    })
}

fn digest<D: Digest>(args: &Args<'_>) -> Result<Value> {
    Ok(hex::encode(D::digest(own_bytes(args))).into())
}

fn incorrect(args: &Args<'_>) -> SqlError {
    let shown = crate::convert::quoted(&args.values[0], args.arg_type(0), args.ctx);
    SqlError::new(
        ErrorCode::WrongValueForType,
        format!("Incorrect string value: '{shown}' for function {}", args.call.name()),
    )
}

fn null_for_incorrect(args: &Args<'_>) -> Result<Value> {
    let SqlError { code, message } = incorrect(args);
    args.null_because(code, message)
}

/// A version 1 UUID, with the statement's time and random bits in place of a clock sequence and a network address.
fn new_uuid(now_micros: i64) -> [u8; 16] {
    const TICKS_FROM_1582_TO_1970: u64 = 0x01b2_1dd2_1381_4000;
    let ticks = now_micros as u64 * 10 + TICKS_FROM_1582_TO_1970;
    let time = ticks << 32 | (ticks >> 32 & 0xffff) << 16 | 0x1000 | ticks >> 48 & 0xfff;
    let variant_and_random = rand::random::<u64>() >> 2 | 1 << 63;
    (u128::from(time) << 64 | u128::from(variant_and_random)).to_be_bytes()
}

fn spell_uuid(uuid: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&uuid[group])).join("-")
}

fn parse_uuid(text: &str) -> Option<Vec<u8>> {
    let bare = text
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
        .filter(|bare| bare.len() == 36)
        .unwrap_or(text);
    let well_grouped = bare.len() == 32 || bare.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    hex::decode(bare.replace('-', "")).ok().filter(|uuid| well_grouped && uuid.len() == 16)
}

/// In `127.1`, the last part is the last byte and the missing ones are zero.
fn parse_short_ipv4(text: &str) -> Option<u64> {
    let parts =
        text.splitn(4, '.').map(|part| part.parse::<u8>().ok()).collect::<Option<Vec<_>>>()?;
    let (last, leading) = parts.split_last()?;
    Some(
        leading.iter().zip([24, 16, 8]).map(|(part, shift)| u64::from(*part) << shift).sum::<u64>()
            + u64::from(*last),
    )
}
