//! Functions that read or change their statement's [`Effects`](crate::Effects). They run only at
//! the root, one row after another.

use std::time::Duration;

use super::Param::{Double, Int, OwnText};
use super::{Args, Definition, returns, total};
use crate::{DataType, ErrorCode, Request, Result, SqlError, Value, cast};

const MAX_LOCK_NAME_CHARS: usize = 64;
/// Stands for "for ever", and still fits on any clock.
const LONGEST_WAIT: Duration = Duration::from_secs(u32::MAX as u64);

pub const FUNCTIONS: &[Definition] = &[
    total("sleep", 1..=1, &[Double], |_| Ok(DataType::bigint().not_null()), sleep).stateful(),
    total("last_insert_id", 1..=1, &[Int], returns::unsigned, |args| {
        let id = args.wide_int(0) as u64;
        args.ctx.effects().last_insert_id = Some(id);
        Ok((!args.values[0].is_null()).then_some(id).into())
    })
    .stateful(),
    total("get_lock", 2..=2, &[OwnText, Double], returns::integer, |args| {
        let timeout = duration(args.double(1)).unwrap_or(LONGEST_WAIT);
        ask(args, Request::GetLock { name: lock_name(args)?, timeout })
    })
    .stateful(),
    total("release_lock", 1..=1, &[OwnText], returns::integer, |args| {
        ask(args, Request::ReleaseLock(lock_name(args)?))
    })
    .stateful(),
    total("is_free_lock", 1..=1, &[OwnText], returns::integer, |args| {
        ask(args, Request::IsFreeLock(lock_name(args)?))
    })
    .stateful(),
    total("release_all_locks", 0..=0, &[], returns::integer, |args| {
        ask(args, Request::ReleaseAllLocks)
    })
    .stateful(),
];

/// Takes a variable's name and its new value.
pub static ASSIGN: Definition = total("set_variable", 2..=2, &[], returns::first, |args| {
    let assigned = (args.values[1].clone(), args.ty.clone());
    args.ctx.effects().variables.insert(args.str(0).into_owned(), assigned);
    Ok(args.values[1].clone())
})
.stateful()
.internal();

/// Takes a variable's name, and its value before the statement.
pub static VARIABLE: Definition = total("get_variable", 2..=2, &[], returns::first, |args| {
    let assigned = args.ctx.effects().variables.get(&*args.str(0)).cloned();
    let (value, ty) = assigned.unwrap_or((args.values[1].clone(), args.arg_type(1).clone()));
    cast(&value, &ty, args.ty, args.ctx)
})
.stateful()
.internal();

fn ask(args: &Args<'_>, request: Request) -> Result<Value> {
    args.ctx.effects().ask(request)
}

fn duration(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.min(LONGEST_WAIT.as_secs_f64())).ok()
}

fn sleep(args: &Args<'_>) -> Result<Value> {
    let wrong = || SqlError::new(ErrorCode::WrongArguments, "Incorrect arguments to sleep.");
    ask(args, Request::Sleep(args.values[0].as_f64().and_then(duration).ok_or_else(wrong)?))
}

/// Names are compared without regard to case.
fn lock_name(args: &Args<'_>) -> Result<String> {
    let name = args.str(0);
    match name.chars().count() {
        1..=MAX_LOCK_NAME_CHARS => Ok(name.to_lowercase()),
        0 => Err(SqlError::new(
            ErrorCode::UserLockWrongName,
            "Incorrect user-level lock name. The name is empty or NULL.",
        )),
        _ => Err(SqlError::new(
            ErrorCode::UserLockOverlongName,
            format!("A user-level lock name should not exceed {MAX_LOCK_NAME_CHARS} characters."),
        )),
    }
}
