//! JSON_VALUE, whose result type and whose answers to a missing or unfit value are chosen by its caller.

use super::{Args, Definition, returns, total};
use crate::convert::parse_json_argument;
use crate::json::path::Path;
use crate::json::table::to_column;
use crate::json::{self, Json};
use crate::{ErrorCode, EvalContext, Result, SqlError, Value};

/// Takes a document and a path. Then, for ON EMPTY and again for ON ERROR, whether to raise the
/// error and otherwise what to return.
pub static JSON_VALUE: Definition =
    total("json_value", 6..=6, &[], returns::first, json_value).internal();

const ON_EMPTY: usize = 2;
const ON_ERROR: usize = 4;

fn json_value(args: &Args<'_>) -> Result<Value> {
    if args.values[..2].iter().any(Value::is_null) {
        return Ok(Value::Null);
    }
    let fall_back = |clause: usize, error| {
        if args.values[clause].is_true() { Err(error) } else { Ok(args.values[clause + 1].clone()) }
    };
    let path = Path::parse(&args.str(1))?;
    let document = match parse_json_argument(&args.values[0], args.arg_type(0), 1, "json_value") {
        Err(error) if error.code == ErrorCode::InvalidJsonTextInParam => {
            return fall_back(ON_ERROR, error);
        }
        document => document?,
    };
    let strict = EvalContext { strict: true, ..args.ctx.detached() };
    let converted = match path.find(&document)[..] {
        [] => {
            let message = "No value was found by 'json_value' on the specified path.";
            return fall_back(ON_EMPTY, SqlError::new(ErrorCode::MissingJsonValue, message));
        }
        [whole @ (Json::Array(_) | Json::Object(_))] if args.ty.is_string() => {
            let text = String::from_utf8_lossy(&json::store(whole)?).into_owned();
            to_column(&text.into(), args.ty, "json_value", &strict)
        }
        [found] => to_column(found, args.ty, "json_value", &strict),
        _ => {
            let message = "More than one value was found by 'json_value' on the specified path.";
            Err(SqlError::new(ErrorCode::MultipleJsonValues, message))
        }
    };
    converted.or_else(|error| fall_back(ON_ERROR, error))
}
