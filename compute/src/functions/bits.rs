//! Bit operators: on 64-bit integers, or on binary strings of one length, such as IPv6 addresses.

use super::{Args, Binding, Definition, returns, strict};
use crate::expr::coerce;
use crate::{DataType, ErrorCode, Result, SqlError, Value};

pub const FUNCTIONS: &[Definition] = &[
    strict("bitand", 2..=2, &[], bits_type, |args| bitwise(args, |a, b| a & b)).no_new_nulls(),
    strict("bitor", 2..=2, &[], bits_type, |args| bitwise(args, |a, b| a | b)).no_new_nulls(),
    strict("bitxor", 2..=2, &[], bits_type, |args| bitwise(args, |a, b| a ^ b)).no_new_nulls(),
    strict("bitneg", 1..=1, &[], bits_type, |args| match args.values[0].as_bytes() {
        Some(bytes) => Ok(bytes.iter().map(|byte| !byte).collect::<Vec<_>>().into()),
        None => Ok((!bits(args, 0)).into()),
    })
    .no_new_nulls(),
    strict("leftshift", 2..=2, &[], bits_type, |args| shift(args, true)).no_new_nulls(),
    strict("rightshift", 2..=2, &[], bits_type, |args| shift(args, false)).no_new_nulls(),
    strict(
        "bit_count",
        1..=1,
        &[],
        |call| bits_type(call).and_then(|_| returns::integer(call)),
        |args| {
            let of_bytes =
                |bytes: &[u8]| bytes.iter().map(|byte| i64::from(byte.count_ones())).sum();
            Ok(args.values[0]
                .as_bytes()
                .map_or(i64::from(bits(args, 0).count_ones()), of_bytes)
                .into())
        },
    )
    .no_new_nulls(),
];

/// Operands stay strings if all are binary, and not all are literals such as `0xff`.
fn bits_type(call: &mut Binding) -> Result<DataType> {
    let count = if call.name.ends_with("shift") { 1 } else { call.args.len() };
    let operands = || call.args[..count].iter().map(|arg| arg.ty());
    let on_bytes =
        operands().all(DataType::is_binary_string) && !operands().all(DataType::is_hex_literal);
    let length = operands().map(|ty| ty.length).max().unwrap_or(0);
    let numbers = call.args.iter_mut().skip(if on_bytes { count } else { 0 });
    numbers.for_each(|arg| *arg = coerce::to_integer(arg));
    if on_bytes { call.binary(length.into()) } else { Ok(DataType::unsigned_bigint()) }
}

fn bits(args: &Args<'_>, position: usize) -> u64 {
    args.wide_int(position) as u64
}

fn bitwise(args: &Args<'_>, combine: fn(u64, u64) -> u64) -> Result<Value> {
    let [Value::Bytes(left), Value::Bytes(right)] = args.values else {
        return Ok(combine(bits(args, 0), bits(args, 1)).into());
    };
    if left.len() != right.len() {
        let message = "Binary operands of bitwise operators must be of equal length";
        return Err(SqlError::new(ErrorCode::BitwiseOperandsSize, message));
    }
    let byte = |(a, b): (&u8, &u8)| combine((*a).into(), (*b).into()) as u8;
    Ok(left.iter().zip(right.iter()).map(byte).collect::<Vec<_>>().into())
}

fn shift(args: &Args<'_>, leftwards: bool) -> Result<Value> {
    let distance = bits(args, 1).min(u32::MAX.into()) as u32;
    let Some(bytes) = args.values[0].as_bytes() else {
        let shift = if leftwards { u64::unbounded_shl } else { u64::unbounded_shr };
        return Ok(shift(bits(args, 0), distance).into());
    };
    let at = |position: i64| {
        usize::try_from(position).ok().and_then(|at| bytes.get(at)).map_or(0, |byte| *byte)
    };
    let byte = |position: i64| {
        let first_bit = 8 * position + i64::from(distance) * if leftwards { 1 } else { -1 };
        let (first, skipped) = (first_bit.div_euclid(8), first_bit.rem_euclid(8));
        (u16::from_be_bytes([at(first), at(first + 1)]) >> (8 - skipped)) as u8
    };
    Ok((0..bytes.len() as i64).map(byte).collect::<Vec<_>>().into())
}
