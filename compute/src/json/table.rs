//! JSON_TABLE: the parts of a document as rows.

pub use super::path::Path;
use super::{Json, store};
use crate::convert::parse_json_argument;
use crate::{DataType, ErrorCode, EvalContext, Result, SqlError, Target, TypeKind, Value, assign};

/// The most that the rows of one document may take, as they are all held at once.
const MAX_BYTES: usize = 1 << 30;

/// A row for each value that `path` matches, or one for each row of its nested tables.
#[derive(Clone, Debug, PartialEq)]
pub struct JsonTable {
    pub path: Path,
    pub columns: Vec<Column>,
    pub nested: Vec<JsonTable>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    /// Among the columns of the outermost table and all within it.
    pub position: usize,
    pub ty: DataType,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Ordinality,
    Exists(Path),
    Value { path: Path, on_empty: Fallback, on_error: Fallback },
}

/// What stands in for a value that is missing or does not fit.
#[derive(Clone, Debug, PartialEq)]
pub enum Fallback {
    Null,
    Error,
    Default(Json),
}

#[derive(Default)]
struct Rows {
    list: Vec<Vec<Value>>,
    bytes: usize,
}

impl Rows {
    fn charge(&mut self, values: &[Value]) -> Result<()> {
        self.bytes += size_of_val(values)
            + values.iter().filter_map(Value::as_bytes).map(<[u8]>::len).sum::<usize>();
        if self.bytes > MAX_BYTES {
            let message = format!("JSON_TABLE makes more than {MAX_BYTES} bytes of one document");
            return Err(SqlError::new(ErrorCode::CapacityExceeded, message));
        }
        Ok(())
    }
}

impl JsonTable {
    /// Its columns and those of the tables within it, by position.
    pub fn all_columns(&self) -> Vec<&Column> {
        let mut columns: Vec<_> =
            self.columns.iter().chain(self.nested.iter().flat_map(Self::all_columns)).collect();
        columns.sort_by_key(|column| column.position);
        columns
    }

    /// The rows, of `width` columns, for a `document` of type `ty`.
    pub fn rows(
        &self,
        document: &Value,
        ty: &DataType,
        width: usize,
        context: &EvalContext,
    ) -> Result<Vec<Vec<Value>>> {
        let mut rows = Rows::default();
        if !document.is_null() {
            let document = parse_json_argument(document, ty, 1, "json_table")?;
            let strict = EvalContext { strict: true, ..context.detached() };
            self.add_rows(&document, &vec![Value::Null; width], &mut rows, &strict)?;
        }
        Ok(rows.list)
    }

    fn add_rows(
        &self,
        parent: &Json,
        outer: &[Value],
        rows: &mut Rows,
        context: &EvalContext,
    ) -> Result<()> {
        for (ordinal, found) in (1..).zip(self.path.find(parent)) {
            let mut row = outer.to_vec();
            for column in &self.columns {
                row[column.position] = column.value(found, ordinal, context)?;
                rows.charge(&row[column.position..=column.position])?;
            }
            let before = rows.list.len();
            self.nested
                .iter()
                .try_for_each(|nested| nested.add_rows(found, &row, rows, context))?;
            if rows.list.len() == before {
                rows.charge(&row)?;
                rows.list.push(row);
            }
        }
        Ok(())
    }
}

impl Column {
    fn value(&self, parent: &Json, ordinal: u64, context: &EvalContext) -> Result<Value> {
        let (path, on_empty, on_error) = match &self.source {
            Source::Ordinality => return Ok(ordinal.into()),
            Source::Exists(path) => {
                return self.convert(&i64::from(!path.find(parent).is_empty()).into(), context);
            }
            Source::Value { path, on_empty, on_error } => (path, on_empty, on_error),
        };
        let (converted, fallback) = match &path.find(parent)[..] {
            [] => {
                let message = format!("Missing value for JSON_TABLE column '{}'", self.name);
                (Err(SqlError::new(ErrorCode::MissingJsonTableValue, message)), on_empty)
            }
            [found] => (self.convert(found, context), on_error),
            several => {
                (self.convert(&several.iter().copied().cloned().collect(), context), on_error)
            }
        };
        converted.or_else(|error| match fallback {
            Fallback::Null => Ok(Value::Null),
            Fallback::Error => Err(error),
            Fallback::Default(default) => self.convert(default, context),
        })
    }

    fn convert(&self, found: &Json, context: &EvalContext) -> Result<Value> {
        to_column(found, &self.ty, &self.name, context)
    }
}

/// Converts as storing in a column called `name` would. JSON's null is NULL.
pub(crate) fn to_column(
    found: &Json,
    ty: &DataType,
    name: &str,
    context: &EvalContext,
) -> Result<Value> {
    let value = match found {
        Json::Null => return Ok(Value::Null),
        _ if ty.kind == TypeKind::Json => return Ok(store(found)?.into()),
        Json::Array(_) | Json::Object(_) => {
            let message =
                format!("Can't store an array or an object in the scalar column '{name}'");
            return Err(SqlError::new(ErrorCode::WrongJsonTableValue, message));
        }
        Json::String(text) => text.as_str().into(),
        _ if ty.is_string() => store(found)?.into(),
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) => (number.as_i64().map(Value::from))
            .or(number.as_u64().map(Value::from))
            .unwrap_or(number.as_f64().into()),
    };
    assign(&value, &DataType::of(&value), ty, Target { column: name, row: 1 }, context)
}
