//! Errors and warnings, numbered as MySQL numbers them.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = SqlError> = std::result::Result<T, E>;

/// An error that a client can be shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("ERROR {} ({}): {message}", code.number(), code.sql_state())]
pub struct SqlError {
    pub code: ErrorCode,
    pub message: String,
}

impl SqlError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// Valid MySQL that Copra does not implement.
    pub fn unsupported(what: impl Display) -> Self {
        Self::new(
            ErrorCode::NotSupportedYet,
            format!("This version of Copra doesn't yet support '{what}'"),
        )
    }

    /// A fault of Copra's own, or of its stored data, rather than of the statement.
    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorCode::Internal, format!("Internal error: {message}"))
    }

    pub fn number(&self) -> u16 {
        self.code.number()
    }

    pub fn sql_state(&self) -> &'static str {
        self.code.sql_state()
    }
}

impl From<arrow_schema::ArrowError> for SqlError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::internal(error)
    }
}

/// The severity that SHOW WARNINGS reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    Note,
    Warning,
    Error,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Note => "Note",
            Self::Warning => "Warning",
            Self::Error => "Error",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub level: Level,
    pub code: ErrorCode,
    pub message: String,
}

/// A statement's warnings. All are counted, but only the first [`Warnings::MAX_KEPT`] are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warnings {
    pub list: Vec<Warning>,
    pub count: u64,
}

impl Warnings {
    /// MySQL's default `max_error_count`.
    pub const MAX_KEPT: usize = 1024;

    pub fn push(&mut self, level: Level, code: ErrorCode, message: impl Into<String>) {
        self.count += 1;
        if self.list.len() < Self::MAX_KEPT {
            self.list.push(Warning { level, code, message: message.into() });
        }
    }

    pub fn append(&mut self, other: Warnings) {
        self.count += other.count;
        let room = Self::MAX_KEPT.saturating_sub(self.list.len());
        self.list.extend(other.list.into_iter().take(room));
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

macro_rules! error_codes {
    ($($name:ident $number:literal $state:literal,)*) => {
        /// MySQL's `ER_` constants. Numbers from 9000 are Copra's own.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(from = "u16", into = "u16")]
        #[repr(u16)]
        pub enum ErrorCode {
            $($name = $number,)*
        }

        impl ErrorCode {
            pub fn sql_state(self) -> &'static str {
                match self {
                    $(Self::$name => $state,)*
                }
            }

            /// A number that this version does not know becomes [`ErrorCode::Unknown`].
            pub fn from_number(number: u16) -> Self {
                match number {
                    $($number => Self::$name,)*
                    _ => Self::Unknown,
                }
            }
        }
    };
}

impl ErrorCode {
    pub fn number(self) -> u16 {
        self as u16
    }
}

impl From<u16> for ErrorCode {
    fn from(number: u16) -> Self {
        Self::from_number(number)
    }
}

impl From<ErrorCode> for u16 {
    fn from(code: ErrorCode) -> Self {
        code.number()
    }
}

error_codes! {
    DbCreateExists 1007 "HY000",
    DbDropExists 1008 "HY000",
    CheckRead 1020 "HY000",
    DiskFull 1021 "HY000",
    DupKey 1022 "23000",
    OutOfMemory 1037 "HY001",
    ConCount 1040 "08004",
    Handshake 1043 "08S01",
    DbAccessDenied 1044 "42000",
    AccessDenied 1045 "28000",
    NoDb 1046 "3D000",
    UnknownCom 1047 "08S01",
    BadNull 1048 "23000",
    BadDb 1049 "42000",
    TableExists 1050 "42S01",
    BadTable 1051 "42S02",
    NonUniq 1052 "23000",
    ServerShutdown 1053 "08S01",
    BadField 1054 "42S22",
    WrongFieldWithGroup 1055 "42000",
    WrongGroupField 1056 "42000",
    WrongValueCount 1058 "21S01",
    TooLongIdent 1059 "42000",
    DupFieldName 1060 "42S21",
    DupKeyName 1061 "42000",
    DupEntry 1062 "23000",
    WrongFieldSpec 1063 "42000",
    Parse 1064 "42000",
    EmptyQuery 1065 "42000",
    NonUniqTable 1066 "42000",
    InvalidDefault 1067 "42000",
    MultiplePriKey 1068 "42000",
    TooManyKeys 1069 "42000",
    TooManyKeyParts 1070 "42000",
    TooLongKey 1071 "42000",
    KeyColumnDoesNotExist 1072 "42000",
    TooBigFieldLength 1074 "42000",
    WrongAutoKey 1075 "42000",
    WrongFieldTerminators 1083 "42000",
    WrongSubKey 1089 "HY000",
    CantRemoveAllFields 1090 "42000",
    CantDropFieldOrKey 1091 "42000",
    UpdateTableUsed 1093 "HY000",
    NoSuchThread 1094 "HY000",
    KillDenied 1095 "HY000",
    NoTablesUsed 1096 "HY000",
    TooBigSet 1097 "HY000",
    TableNotLockedForWrite 1099 "HY000",
    TableNotLocked 1100 "HY000",
    BlobCantHaveDefault 1101 "42000",
    WrongDbName 1102 "42000",
    WrongTableName 1103 "42000",
    Unknown 1105 "HY000",
    UnknownTable 1109 "42S02",
    FieldSpecifiedTwice 1110 "42000",
    InvalidGroupFuncUse 1111 "HY000",
    TableMustHaveColumns 1113 "42000",
    UnknownCharacterSet 1115 "42000",
    TooManyTables 1116 "HY000",
    TooManyFields 1117 "HY000",
    TooBigRowSize 1118 "42000",
    PasswordNoMatch 1133 "42000",
    WrongValueCountOnRow 1136 "21S01",
    InvalidUseOfNull 1138 "22004",
    MixOfGroupFuncAndFields 1140 "42000",
    NonexistingGrant 1141 "42000",
    TableAccessDenied 1142 "42000",
    ColumnAccessDenied 1143 "42000",
    IllegalGrantForTable 1144 "42000",
    NoSuchTable 1146 "42S02",
    NonexistingTableGrant 1147 "42000",
    Syntax 1149 "42000",
    NetPacketTooLarge 1153 "08S01",
    NetPacketsOutOfOrder 1156 "08S01",
    NetReadInterrupted 1159 "08S01",
    WrongColumnName 1166 "42000",
    WrongKeyColumn 1167 "42000",
    BlobKeyWithoutLength 1170 "42000",
    PrimaryCantHaveNull 1171 "42000",
    TooManyRows 1172 "42000",
    KeyDoesNotExist 1176 "42000",
    CantDoThisDuringTransaction 1179 "25000",
    LockOrActiveTransaction 1192 "HY000",
    UnknownSystemVariable 1193 "HY000",
    LockWaitTimeout 1205 "HY000",
    WrongArguments 1210 "HY000",
    LockDeadlock 1213 "40001",
    CannotAddForeign 1215 "HY000",
    WrongUsage 1221 "HY000",
    WrongNumberOfColumnsInSelect 1222 "21000",
    CantUpdateWithReadLock 1223 "HY000",
    SpecificAccessDenied 1227 "42000",
    LocalVariable 1228 "HY000",
    GlobalVariable 1229 "HY000",
    WrongValueForVar 1231 "42000",
    WrongTypeForVar 1232 "42000",
    NotSupportedYet 1235 "42000",
    IncorrectGlobalLocalVar 1238 "HY000",
    WrongFkDef 1239 "42000",
    OperandColumns 1241 "21000",
    SubqueryNo1Row 1242 "21000",
    UnknownStmtHandler 1243 "HY000",
    IllegalReference 1247 "42S22",
    DerivedMustHaveAlias 1248 "42000",
    TableNameNotAllowedHere 1250 "42000",
    NotSupportedAuthMode 1251 "08004",
    CollationCharsetMismatch 1253 "42000",
    CutValueGroupConcat 1260 "HY000",
    TooFewRecords 1261 "01000",
    TooManyRecords 1262 "01000",
    NullToNotNull 1263 "22004",
    OutOfRange 1264 "22003",
    DataTruncated 1265 "01000",
    UsingOtherHandler 1266 "HY000",
    CantAggregateCollations 1267 "HY000",
    RevokeGrants 1269 "HY000",
    UnknownCollation 1273 "HY000",
    WrongNameForIndex 1280 "42000",
    HostnameWontWork 1285 "HY000",
    UnknownStorageEngine 1286 "42000",
    DeprecatedSyntax 1287 "HY000",
    NonUpdatableTable 1288 "HY000",
    OptionPreventsStatement 1290 "HY000",
    DuplicatedValueInType 1291 "HY000",
    TruncatedWrongValue 1292 "22007",
    InvalidOnUpdate 1294 "HY000",
    UnsupportedPs 1295 "HY000",
    UnknownTimeZone 1298 "HY000",
    InvalidCharacterString 1300 "HY000",
    AllowedPacketOverflowed 1301 "HY000",
    SpDoesNotExist 1305 "42000",
    QueryInterrupted 1317 "70100",
    FetchNoData 1329 "02000",
    ViewNoExplain 1345 "HY000",
    WrongObject 1347 "HY000",
    NonUpdatableColumn 1348 "HY000",
    ViewSelectVariable 1351 "HY000",
    ViewWrongList 1353 "HY000",
    ViewInvalid 1356 "HY000",
    NoDefaultForField 1364 "HY000",
    DivisionByZero 1365 "22012",
    TruncatedWrongValueForField 1366 "HY000",
    IllegalValueForType 1367 "22007",
    ViewCheckFailed 1369 "HY000",
    PsManyParam 1390 "HY000",
    KeyPart0 1391 "HY000",
    ViewMultiUpdate 1393 "HY000",
    ViewDeleteMergeView 1395 "HY000",
    CannotUser 1396 "HY000",
    DataTooLong 1406 "22001",
    CantCreateUserWithGrant 1410 "42000",
    WrongValueForType 1411 "HY000",
    TableDefChanged 1412 "HY000",
    StmtHasNoOpenCursor 1421 "HY000",
    TooBigScale 1425 "42000",
    TooBigPrecision 1426 "42000",
    MBiggerThanD 1427 "42000",
    StackOverrun 1436 "HY000",
    TooBigDisplayWidth 1439 "42000",
    DatetimeFunctionOverflow 1441 "22008",
    NoSuchUser 1449 "HY000",
    RowIsReferenced 1451 "23000",
    NoReferencedRow 1452 "23000",
    MaxPreparedStmtCountReached 1461 "42000",
    ViewRecursive 1462 "HY000",
    AutoincReadFailed 1467 "HY000",
    WrongStringLength 1470 "HY000",
    NonInsertableTable 1471 "HY000",
    TooHighLevelOfNesting 1473 "HY000",
    IllegalCreateOption 1478 "HY000",
    PluginIsNotLoaded 1524 "HY000",
    WrongValue 1525 "HY000",
    DropIndexFk 1553 "HY000",
    CantChangeTxCharacteristics 1568 "25001",
    WrongParamCount 1582 "42000",
    WrongParameters 1583 "42000",
    VariableIsReadonly 1621 "HY000",
    TooLongFieldComment 1629 "HY000",
    DataOutOfRange 1690 "22003",
    TruncateIllegalFk 1701 "42000",
    CantExecuteInReadOnlyTransaction 1792 "25006",
    Internal 1815 "HY000",
    InvalidYearColumnLength 1818 "HY000",
    NotValidPassword 1819 "HY000",
    FkNoIndexParent 1822 "HY000",
    FkCannotOpenParent 1824 "HY000",
    FkDupName 1826 "HY000",
    PasswordFormat 1827 "HY000",
    FkColumnCannotDrop 1828 "HY000",
    FkColumnCannotDropChild 1829 "HY000",
    FkColumnNotNull 1830 "HY000",
    DupIndex 1831 "HY000",
    FkColumnCannotChange 1832 "HY000",
    FkColumnCannotChangeChild 1833 "HY000",
    MalformedPacket 1835 "HY000",
    FkDepthExceeded 3008 "HY000",
    InvalidFieldSize 3013 "HY000",
    InvalidArgumentForLogarithm 3020 "2201E",
    QueryTimeout 3024 "HY000",
    AggregateOrderForUnion 3028 "HY000",
    AggregateOrderNonAggQuery 3029 "HY000",
    UserLockWrongName 3057 "42000",
    IncorrectType 3064 "HY000",
    FieldInOrderNotSelect 3065 "HY000",
    GeneratedColumnFunctionNotAllowed 3102 "HY000",
    NonDefaultValueForGeneratedColumn 3105 "HY000",
    GeneratedColumnNonPrior 3107 "HY000",
    DependentByGeneratedColumn 3108 "HY000",
    GeneratedColumnRefAutoInc 3109 "HY000",
    AccountHasBeenLocked 3118 "HY000",
    InvalidJsonText 3140 "22032",
    InvalidJsonTextInParam 3141 "22032",
    InvalidJsonPath 3143 "42000",
    InvalidJsonCharset 3144 "22032",
    InvalidTypeForJson 3146 "22032",
    InvalidJsonPathWildcard 3149 "42000",
    JsonUsedAsKey 3152 "42000",
    JsonVacuousPath 3153 "42000",
    JsonBadOneOrAllArg 3154 "42000",
    InvalidJsonValueForCast 3156 "22018",
    JsonDocumentTooDeep 3157 "22032",
    JsonDocumentNullKey 3158 "22032",
    SecureTransportRequired 3159 "HY000",
    UserDoesNotExist 3162 "HY000",
    UserAlreadyExists 3163 "HY000",
    InvalidJsonPathArrayCell 3165 "42000",
    CapacityExceeded 3170 "HY000",
    BitwiseOperandsSize 3513 "HY000",
    PkIndexCantBeInvisible 3522 "HY000",
    UnresolvedTableLock 3568 "HY000",
    LockNowait 3572 "HY000",
    CteRecursiveRequiresUnion 3573 "HY000",
    CteRecursiveRequiresNonrecursiveFirst 3574 "HY000",
    CteRecursiveForbidsAggregation 3575 "HY000",
    CteRecursiveRequiresSingleReference 3577 "HY000",
    WindowNoSuchWindow 3579 "HY000",
    WindowCircularity 3580 "HY000",
    WindowNoChildPartitioning 3581 "HY000",
    WindowNoInheritFrame 3582 "HY000",
    WindowNoRedefineOrderBy 3583 "HY000",
    WindowFrameStartIllegal 3584 "HY000",
    WindowFrameEndIllegal 3585 "HY000",
    WindowFrameIllegal 3586 "HY000",
    WindowRangeFrameOrderType 3587 "HY000",
    WindowDuplicateName 3591 "HY000",
    WindowInvalidWindowFuncUse 3593 "HY000",
    FieldInGroupingNotGroupBy 3602 "HY000",
    IllegalPrivilegeLevel 3619 "HY000",
    CteMaxRecursionDepth 3636 "HY000",
    MissingJsonTableValue 3665 "22035",
    WrongJsonTableValue 3666 "2203F",
    TableFunctionMustHaveAlias 3667 "42000",
    RegexpIllegalArgument 3685 "HY000",
    RegexpIndexOutOfBounds 3686 "HY000",
    RegexpRuleSyntax 3688 "HY000",
    RegexpMismatchedParen 3691 "HY000",
    RegexpMissingCloseBracket 3696 "HY000",
    FkCannotDropParent 3730 "HY000",
    FkNoColumnParent 3734 "HY000",
    DefaultValGeneratedVariables 3772 "HY000",
    FkIncompatibleColumns 3780 "HY000",
    NonBooleanExprForCheckConstraint 3812 "HY000",
    ColumnCheckConstraintReferencesOtherColumn 3813 "HY000",
    CheckConstraintFunctionNotAllowed 3814 "HY000",
    CheckConstraintSubquery 3815 "HY000",
    CheckConstraintVariables 3816 "HY000",
    CheckConstraintRefersAutoIncrementColumn 3818 "HY000",
    CheckConstraintViolated 3819 "HY000",
    CheckConstraintRefersUnknownColumn 3820 "HY000",
    CheckConstraintNotFound 3821 "HY000",
    CheckConstraintDupName 3822 "HY000",
    CheckConstraintUsesFkActionColumn 3823 "HY000",
    CannotConvertString 3854 "HY000",
    IncorrectCurrentPassword 3891 "HY000",
    CurrentPasswordNotRequired 3893 "HY000",
    ConstraintNotFound 3940 "HY000",
    ClientLocalFilesDisabled 3948 "42000",
    DependentByCheckConstraint 3959 "HY000",
    MissingJsonValue 3966 "22035",
    MultipleJsonValues 3967 "22034",
    NoVisibleColumn 4028 "HY000",
    ClientInteractionTimeout 4031 "HY000",
    UserLockOverlongName 4163 "42000",
    FkNoUniqueIndexParent 6125 "HY000",
    Unavailable 9001 "HY000",
    OutcomeUnknown 9002 "HY000",
    SnapshotTooOld 9003 "HY000",
    TransactionTooLarge 9004 "HY000",
    DataInconsistent 9005 "HY000",
    AutoincReserveTaken 9006 "HY000",
    NoSuchBatchJob 9020 "HY000",
    BadBatch 9021 "HY000",
    ReplicaUnreachable 9022 "HY000",
}
