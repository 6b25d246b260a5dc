//! Functions of numbers.

use std::f64::consts::PI;
use std::sync::{Mutex, PoisonError};

use super::Param::{Any, Double, Int, Number, OwnText};
use super::rounding::round_double;
use super::{Args, Binding, Definition, returns, rewrite, strict, total};
use crate::expr::coerce;
use crate::{DataType, Decimal, ErrorCode, Expr, Result, Rounding, SqlError, TypeKind, Value};

/// A function from a double to a double. Outside its domain it is NULL.
macro_rules! real {
    ($name:literal, $apply:expr) => {
        strict($name, 1..=1, &[Double], returns::double, |args| {
            in_domain(args, $apply(args.double(0)))
        })
    };
}

pub const FUNCTIONS: &[Definition] = &[
    real!("sqrt", f64::sqrt),
    real!("exp", f64::exp),
    real!("sin", f64::sin),
    real!("cos", f64::cos),
    real!("tan", f64::tan),
    real!("cot", |angle: f64| 1.0 / angle.tan()),
    real!("asin", f64::asin),
    real!("acos", f64::acos),
    real!("degrees", |radians| radians * (180.0 / PI)),
    real!("radians", |degrees| degrees * (PI / 180.0)),
    strict("atan", 1..=2, &[Double], returns::double, |args| {
        Ok(if args.values.len() == 1 {
            args.double(0).atan()
        } else {
            args.double(0).atan2(args.double(1))
        }
        .into())
    })
    .alias(&["atan2"]),
    strict("pow", 2..=2, &[Double], returns::double, |args| {
        args.checked_double(args.double(0).powf(args.double(1)))
    })
    .alias(&["power"]),
    strict("ln", 1..=1, &[Double], returns::double, |args| logarithm(args, args.double(0).ln())),
    strict("log2", 1..=1, &[Double], returns::double, |args| {
        logarithm(args, args.double(0).log2())
    }),
    strict("log10", 1..=1, &[Double], returns::double, |args| {
        logarithm(args, args.double(0).log10())
    }),
    strict("log", 1..=2, &[Double], returns::double, |args| match args.values.len() {
        1 => logarithm(args, args.double(0).ln()),
        _ => logarithm(
            args,
            if args.double(0) > 0.0 { args.double(1).ln() / args.double(0).ln() } else { f64::NAN },
        ),
    }),
    strict("pi", 0..=0, &[], |_| Ok(DataType::double().with_scale(6)), |_| Ok(PI.into()))
        .no_new_nulls(),
    strict("sign", 1..=1, &[Number], returns::integer, |args| {
        Ok((args.values[0].compare(&Value::Int(0), args.ty) as i64).into())
    })
    .no_new_nulls(),
    total("rand", 0..=1, &[Int], |_| Ok(DataType::double().not_null()), random).volatile(),
    strict("conv", 3..=3, &[Any, Int], conversion_type, convert_base),
    rewrite("bin", 1..=1, |args| in_base(args, 2)),
    rewrite("oct", 1..=1, |args| in_base(args, 8)),
    strict("format", 2..=3, &[Number, Int, OwnText], |call| call.text(512), format_number),
];

fn in_domain(args: &Args<'_>, result: f64) -> Result<Value> {
    if result.is_nan() { Ok(Value::Null) } else { args.checked_double(result) }
}

fn logarithm(args: &Args<'_>, result: f64) -> Result<Value> {
    if result.is_finite() {
        Ok(result.into())
    } else {
        args.null_because(ErrorCode::InvalidArgumentForLogarithm, "Invalid argument for logarithm")
    }
}

/// The generator behind `RAND(seed)`, whose sequence users rely on to repeat a sample.
struct Seeded(u64, u64);

impl Seeded {
    const MODULUS: u64 = 0x3fff_ffff;

    fn new(seed: u32) -> Self {
        let (first, second) =
            (seed.wrapping_mul(0x10001).wrapping_add(55_555_555), seed.wrapping_mul(0x1000_0001));
        Self(u64::from(first) % Self::MODULUS, u64::from(second) % Self::MODULUS)
    }

    fn next(&mut self) -> f64 {
        self.0 = (self.0 * 3 + self.1) % Self::MODULUS;
        self.1 = (self.0 + self.1 + 33) % Self::MODULUS;
        self.0 as f64 / Self::MODULUS as f64
    }
}

/// A literal seed starts one sequence for the statement, and any other seed starts one for each row.
fn random(args: &Args<'_>) -> Result<Value> {
    if args.values.is_empty() {
        return Ok(rand::random::<f64>().into());
    }
    let start = || (args.ctx.now_micros, Seeded::new(args.wide_int(0) as u32));
    Ok(args.with_prepared(
        &[0],
        || Mutex::new(start()),
        |state| {
            let mut state = state.lock().unwrap_or_else(PoisonError::into_inner);
            if state.0 != args.ctx.now_micros {
                *state = start();
            }
            state.1.next().into()
        },
    ))
}

fn in_base(mut args: Vec<Expr>, base: i64) -> Result<Expr> {
    args.extend([Expr::literal(10), Expr::literal(base)]);
    Expr::call("conv", args)
}

/// Bits are a number already, whatever base they are said to be in.
fn conversion_type(call: &mut Binding) -> Result<DataType> {
    if call.ty(0).kind == TypeKind::Bit || call.ty(0).is_hex_literal() {
        call.args[0] = coerce::to_integer(&call.args[0]).cast(DataType::unsigned_bigint())?;
        call.args[1] = Expr::literal(10);
    }
    call.args[0] = coerce::to_string(&call.args[0], None);
    call.text(65)
}

/// A negative base means that the number is signed.
fn convert_base(args: &Args<'_>) -> Result<Value> {
    let (from, to) = (args.int(1), args.int(2));
    let (from_radix, to_radix) = (from.unsigned_abs(), to.unsigned_abs());
    if !(2..=36).contains(&from_radix) || !(2..=36).contains(&to_radix) || args.bytes(0).is_empty()
    {
        return Ok(Value::Null);
    }
    let text = args.str(0);
    let text = text.trim_start();
    let digits = text
        .strip_prefix(['-', '+'])
        .unwrap_or(text)
        .chars()
        .map_while(|digit| digit.to_digit(from_radix as u32));
    let magnitude = digits.fold(0i128, |sum, digit| {
        (sum * i128::from(from_radix) + i128::from(digit)).min(u64::MAX.into())
    });
    let number = if text.starts_with('-') { -magnitude } else { magnitude };
    let bits =
        if from < 0 { number.clamp(i64::MIN.into(), i64::MAX.into()) } else { number } as u64;
    let negative = to < 0 && (bits as i64) < 0;
    let quotients =
        std::iter::successors(Some(if negative { bits.wrapping_neg() } else { bits }), |rest| {
            Some(rest / to_radix).filter(|rest| *rest > 0)
        });
    let mut spelled: Vec<u8> = quotients
        .map(|rest| b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[(rest % to_radix) as usize])
        .collect();
    spelled.extend(negative.then_some(b'-'));
    spelled.reverse();
    Ok(spelled.into())
}

fn format_number(args: &Args<'_>) -> Result<Value> {
    let (group_mark, point) = match args.str(2).to_ascii_lowercase().as_str() {
        "" | "en_us" | "en_gb" | "zh_cn" | "ja_jp" => (',', '.'),
        "de_de" => ('.', ','),
        _ => return Err(SqlError::unsupported(format!("locale {}", args.str(2)))),
    };
    let places = args.int(1).clamp(0, Decimal::MAX_SCALE.into()) as usize;
    let plain = match args.values[0] {
        Value::Double(double) => round_double(double, places as i64, Rounding::HalfUp).to_string(),
        _ => args
            .decimal(0)
            .rescale(args.decimal(0).scale().min(places as u8))
            .ok_or_else(|| args.out_of_range())?
            .to_string(),
    };
    let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
    let mut grouped = String::new();
    for (position, digit) in whole.char_indices() {
        if (whole.len() - position).is_multiple_of(3)
            && grouped.ends_with(|last: char| last.is_ascii_digit())
        {
            grouped.push(group_mark);
        }
        grouped.push(digit);
    }
    Ok(if places == 0 { grouped } else { format!("{grouped}{point}{fraction:0<places$.places$}") }
        .into())
}
