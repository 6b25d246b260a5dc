//! The syntax of schema changes. The parser refuses whatever these types cannot express.

mod alter;
mod column;
mod foreign_key;
mod options;
mod statement;
mod table;

pub use column::data_type;
pub use options::STORAGE_OPTIONS;
pub use statement::parse;

use crate::catalog::{CheckOption, Definer, ReferentialAction};
use crate::parser::ast::{Expr, TableName};

#[derive(Clone, Debug)]
pub enum Ddl {
    CreateDatabase {
        name: String,
        if_not_exists: bool,
        text: TextOptions,
    },
    AlterDatabase {
        name: Option<String>,
        text: TextOptions,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
    },
    CreateTable(Box<CreateTable>),
    CreateTableLike {
        name: TableName,
        temporary: bool,
        if_not_exists: bool,
        source: TableName,
    },
    DropTables {
        names: Vec<TableName>,
        if_exists: bool,
    },
    DropTemporaryTables {
        names: Vec<TableName>,
        if_exists: bool,
    },
    Truncate(TableName),
    Rename(Vec<(TableName, TableName)>),
    /// Also CREATE INDEX and DROP INDEX.
    AlterTable {
        name: TableName,
        changes: Vec<Alteration>,
    },
    CreateView(CreateView),
    DropViews {
        names: Vec<TableName>,
        if_exists: bool,
    },
}

impl Ddl {
    /// As in MySQL, creating or dropping a temporary table leaves a transaction open.
    pub fn commits(&self) -> bool {
        match self {
            Self::CreateTable(create) => !create.temporary,
            Self::CreateTableLike { temporary, .. } => !temporary,
            _ => !matches!(self, Self::DropTemporaryTables { .. }),
        }
    }
}

/// `CHARACTER SET` and `COLLATE`, of a database, a table or a column.
#[derive(Clone, Debug, Default)]
pub struct TextOptions {
    pub charset: Option<String>,
    pub collation: Option<String>,
}

#[derive(Clone, Debug)]
pub struct CreateTable {
    pub name: TableName,
    pub temporary: bool,
    pub if_not_exists: bool,
    pub elements: Elements,
    pub options: TableOptions,
    /// The text of `AS SELECT ...`.
    pub query: Option<String>,
    /// What the query's rows do when they repeat a key.
    pub ignore: bool,
    pub replace: bool,
}

/// What stands between a table's parentheses. A key or check written on a column is listed with
/// the others, in the order of the text.
#[derive(Clone, Debug, Default)]
pub struct Elements {
    pub columns: Vec<ColumnSpec>,
    pub keys: Vec<KeySpec>,
    pub checks: Vec<CheckSpec>,
    pub foreign_keys: Vec<ForeignKeySpec>,
}

#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    pub text: TextOptions,
    pub auto_increment: Option<u64>,
    pub comment: Option<String>,
    pub engine: Option<String>,
    /// Those of [`STORAGE_OPTIONS`] that were given, with their values in SQL.
    pub storage: Vec<(&'static str, String)>,
    pub unique_mode: Option<bool>,
    pub keep_on_null: Option<bool>,
    pub max_runsize_mib: Option<u32>,
    /// `ORDER BY (...)`.
    pub sort_key: Option<Vec<KeyPartSpec>>,
}

#[derive(Clone, Debug)]
pub struct ColumnSpec {
    pub name: String,
    pub data_type: TypeSpec,
    /// `None` when neither NULL nor NOT NULL was written.
    pub nullable: Option<bool>,
    pub default: Option<DefaultSpec>,
    /// The precision of `ON UPDATE CURRENT_TIMESTAMP`.
    pub on_update_now: Option<u64>,
    pub auto_increment: bool,
    /// The text inside `AS (...)`.
    pub generated: Option<String>,
    pub stored: bool,
    pub comment: String,
}

#[derive(Clone, Debug)]
pub enum DefaultSpec {
    Constant(Expr),
    CurrentTimestamp {
        precision: u64,
    },
    /// The text inside `DEFAULT (...)`.
    Expression(String),
}

/// A type as it was written, with its synonyms resolved.
#[derive(Clone, Debug)]
pub struct TypeSpec {
    pub name: TypeName,
    pub length: Option<u64>,
    pub scale: Option<u64>,
    pub unsigned: bool,
    pub zerofill: bool,
    pub members: Vec<Vec<u8>>,
    pub text: TextOptions,
    /// The attribute BINARY, which asks for the character set's `_bin` collation.
    pub binary_collation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeName {
    TinyInt,
    SmallInt,
    MediumInt,
    Int,
    BigInt,
    Decimal,
    Float,
    Double,
    /// DOUBLE, or FLOAT in the SQL mode REAL_AS_FLOAT.
    Real,
    Bit,
    Year,
    Date,
    Time,
    DateTime,
    Timestamp,
    Char,
    VarChar,
    TinyText,
    Text,
    MediumText,
    LongText,
    Enum,
    Set,
    Json,
}

#[derive(Clone, Debug, Default)]
pub struct KeySpec {
    pub kind: KeyKind,
    pub name: Option<String>,
    pub parts: Vec<KeyPartSpec>,
    pub comment: String,
    /// Asked for by a foreign key, and left out if another key serves.
    pub implicit: bool,
    pub names_btree: bool,
    pub invisible: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyKind {
    Primary,
    Unique,
    #[default]
    Plain,
}

#[derive(Clone, Debug)]
pub struct KeyPartSpec {
    pub column: String,
    pub prefix: Option<u64>,
    pub descending: bool,
}

impl KeyPartSpec {
    pub fn whole(column: String) -> Self {
        Self { column, prefix: None, descending: false }
    }
}

#[derive(Clone, Debug)]
pub struct ForeignKeySpec {
    pub name: Option<String>,
    pub columns: Vec<String>,
    /// Without a database, it is in the child's.
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

impl ForeignKeySpec {
    /// The parent's database and name, for a child in `database`.
    pub fn parent_name(&self, database: &str) -> (String, String) {
        (self.parent.database.as_deref().unwrap_or(database).into(), self.parent.name.clone())
    }
}

#[derive(Clone, Debug)]
pub struct CheckSpec {
    pub name: Option<String>,
    pub condition: String,
    pub enforced: bool,
    /// The column whose definition holds the check, which may then name no other.
    pub column: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Alteration {
    AddColumn {
        column: ColumnSpec,
        position: Option<Position>,
    },
    /// MODIFY and CHANGE.
    ChangeColumn {
        old_name: String,
        column: ColumnSpec,
        position: Option<Position>,
    },
    RenameColumn {
        old_name: String,
        new_name: String,
    },
    DropColumn(String),
    SetDefault {
        column: String,
        default: Option<DefaultSpec>,
    },
    AddKey(KeySpec),
    /// The primary key is named `PRIMARY`.
    DropKey(String),
    RenameKey {
        old_name: String,
        new_name: String,
    },
    SetKeyVisible {
        name: String,
        visible: bool,
    },
    AddCheck(CheckSpec),
    DropCheck(String),
    EnforceCheck {
        name: String,
        enforced: bool,
    },
    AddForeignKey(ForeignKeySpec),
    DropForeignKey(String),
    /// `CONVERT TO CHARACTER SET`.
    Convert(TextOptions),
    /// A check, a foreign key or a unique key.
    DropConstraint(String),
    Options(TableOptions),
    RenameTable(TableName),
}

#[derive(Clone, Debug)]
pub enum Position {
    First,
    After(String),
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub name: TableName,
    pub existing: ExistingView,
    /// `None` is the current user.
    pub definer: Option<Definer>,
    pub invoker_rights: bool,
    pub algorithm: &'static str,
    pub check_option: Option<CheckOption>,
    pub columns: Vec<String>,
    pub query: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExistingView {
    Refuse,
    /// CREATE OR REPLACE VIEW.
    Replace,
    /// ALTER VIEW.
    Require,
}
