//! The syntax of the statements about accounts.

use copra_compute::{ErrorCode, Result, SqlError};

use super::account::Level;
use super::password::PasswordHash;
use super::{AccountName, Plugin, Privileges, Secret};
use crate::ddl::current_database;
use crate::parser::Cursor;
use crate::parser::ast::Variable;

const MAX_USER_CHARS: usize = 32;
const MAX_HOST_CHARS: usize = 255;
const MAX_NAME_CHARS: usize = 64;
/// Each password costs a slow hash.
const MAX_USERS: usize = 1000;

/// Clauses that ask for what Copra does anyway, as SHOW CREATE USER prints them.
const DEFAULT_OPTIONS: [&str; 7] = [
    "PASSWORD EXPIRE DEFAULT",
    "PASSWORD EXPIRE NEVER",
    "PASSWORD HISTORY DEFAULT",
    "PASSWORD REUSE INTERVAL DEFAULT",
    "PASSWORD REQUIRE CURRENT DEFAULT",
    "PASSWORD REQUIRE CURRENT OPTIONAL",
    "FAILED_LOGIN_ATTEMPTS 0",
];
const MISSING_OPTIONS: [(&str, &str); 11] = [
    ("REQUIRE", "REQUIRE other than SSL and NONE"),
    ("WITH", "resource limits of an account"),
    ("PASSWORD", "password expiry and history"),
    ("FAILED_LOGIN_ATTEMPTS", "FAILED_LOGIN_ATTEMPTS"),
    ("PASSWORD_LOCK_TIME", "PASSWORD_LOCK_TIME"),
    ("DEFAULT ROLE", "roles"),
    ("COMMENT", "comments on an account"),
    ("ATTRIBUTE", "attributes of an account"),
    ("RETAIN", "dual passwords"),
    ("DISCARD", "dual passwords"),
    ("AND IDENTIFIED", "multifactor authentication"),
];

/// `None` is the session's own account.
pub type Who = Option<AccountName>;

#[derive(Clone, Debug)]
pub enum AccountCommand {
    Create {
        if_not_exists: bool,
        users: Vec<UserSpec>,
        options: Options,
    },
    Alter {
        if_exists: bool,
        users: Vec<UserSpec>,
        options: Options,
    },
    SetPassword(UserSpec),
    Drop {
        if_exists: bool,
        users: Vec<Who>,
    },
    Rename(Vec<(Who, AccountName)>),
    Grant(Grant),
    Revoke {
        grant: Grant,
        if_exists: bool,
        ignore_unknown: bool,
    },
    /// `REVOKE ALL, GRANT OPTION`, at every level.
    RevokeAll {
        users: Vec<Who>,
        ignore_unknown: bool,
    },
    ShowGrants(Who),
    ShowCreate(Who),
    /// Has nothing to do, since every change takes effect at once.
    FlushPrivileges,
}

#[derive(Clone, Debug)]
pub struct UserSpec {
    pub who: Who,
    pub plugin: Option<Plugin>,
    pub password: Option<NewPassword>,
    /// The present password, from `REPLACE`.
    pub replaced: Option<Secret>,
}

#[derive(Clone, Debug)]
pub enum NewPassword {
    Clear(Secret),
    Hashed(PasswordHash),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub requires_tls: Option<bool>,
    pub locked: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct Grant {
    pub privileges: Privileges,
    /// An empty database stands for the current one.
    level: Level,
    pub users: Vec<Who>,
}

impl Grant {
    pub fn level(&self, current: Option<&str>) -> Result<Level> {
        let mut level = self.level.clone();
        if let Level::Database(database) | Level::Table { database, .. } = &mut level
            && database.is_empty()
        {
            *database = current_database(current)?.to_owned();
        }
        Ok(level)
    }
}

/// Parses a statement about accounts, or returns `None` without moving if it is of another kind.
pub fn parse(cursor: &mut Cursor) -> Result<Option<AccountCommand>> {
    use AccountCommand::*;
    Ok(Some(if cursor.eat("CREATE USER") {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        Create { if_not_exists, users: users(cursor)?, options: options(cursor)? }
    } else if cursor.eat("ALTER USER") {
        Alter {
            if_exists: cursor.eat("IF EXISTS"),
            users: users(cursor)?,
            options: options(cursor)?,
        }
    } else if cursor.eat("SET PASSWORD") {
        let who = cursor.after("FOR", who)?.flatten();
        cursor.refuse("TO RANDOM", "random passwords")?;
        cursor.expect("=")?;
        let password = Some(NewPassword::Clear(secret(cursor)?));
        SetPassword(UserSpec {
            who,
            plugin: None,
            password,
            replaced: cursor.after("REPLACE", secret)?,
        })
    } else if cursor.eat("DROP USER") {
        Drop { if_exists: cursor.eat("IF EXISTS"), users: cursor.comma_separated(who)? }
    } else if cursor.eat("RENAME USER") {
        Rename(cursor.comma_separated(|cursor| {
            let from = who(cursor)?;
            cursor.expect("TO")?;
            Ok((from, name(cursor)?))
        })?)
    } else if cursor.eat("GRANT") {
        let mut granted = grant(cursor, "TO")?;
        if cursor.eat("WITH GRANT OPTION") {
            granted.privileges = granted.privileges | Privileges::GRANT_OPTION;
        }
        Grant(granted)
    } else if cursor.eat("REVOKE") {
        let if_exists = cursor.eat("IF EXISTS");
        let everything = ["ALL , GRANT OPTION FROM", "ALL PRIVILEGES , GRANT OPTION FROM"];
        if everything.iter().any(|words| cursor.eat(words)) {
            let users = cursor.comma_separated(who)?;
            RevokeAll { users, ignore_unknown: cursor.eat("IGNORE UNKNOWN USER") }
        } else {
            let grant = grant(cursor, "FROM")?;
            Revoke { grant, if_exists, ignore_unknown: cursor.eat("IGNORE UNKNOWN USER") }
        }
    } else if cursor.eat("SHOW GRANTS") {
        ShowGrants(cursor.after("FOR", who)?.flatten())
    } else if cursor.eat("SHOW CREATE USER") {
        ShowCreate(who(cursor)?)
    } else if ["FLUSH PRIVILEGES", "FLUSH LOCAL PRIVILEGES"].iter().any(|words| cursor.eat(words)) {
        FlushPrivileges
    } else {
        return Ok(None);
    }))
}

fn who(cursor: &mut Cursor) -> Result<Who> {
    let own = ["CURRENT_USER ( )", "CURRENT_USER", "USER ( )"];
    if own.iter().any(|words| cursor.eat(words)) { Ok(None) } else { name(cursor).map(Some) }
}

fn name(cursor: &mut Cursor) -> Result<AccountName> {
    let user = limited(cursor.identifier_or_string()?, "user name", MAX_USER_CHARS)?;
    // `@host` reads as a user variable.
    let host = match cursor.variable()? {
        Some(Variable::User(host)) if !host.is_empty() => {
            limited(host, "host name", MAX_HOST_CHARS)?
        }
        Some(Variable::User(_)) | None => "%".to_owned(),
        Some(Variable::System { .. }) => return Err(cursor.error()),
    };
    Ok(AccountName::new(&user, &host))
}

fn limited(text: String, what: &str, max_chars: usize) -> Result<String> {
    let problem = if text.chars().count() > max_chars {
        format!("is too long for {what} (should be no longer than {max_chars})")
    } else if text.contains('\0') {
        format!("has a zero byte, which no {what} may")
    } else {
        return Ok(text);
    };
    let start: String = text.chars().take(70).collect();
    Err(SqlError::new(ErrorCode::WrongStringLength, format!("String '{start}' {problem}")))
}

fn secret(cursor: &mut Cursor) -> Result<Secret> {
    let secret = Secret(cursor.string()?);
    secret.check_length().map(|()| secret)
}

fn users(cursor: &mut Cursor) -> Result<Vec<UserSpec>> {
    let users = cursor.comma_separated(user)?;
    if users.len() > MAX_USERS {
        return Err(SqlError::unsupported(format!(
            "more than {MAX_USERS} accounts in a statement"
        )));
    }
    Ok(users)
}

fn user(cursor: &mut Cursor) -> Result<UserSpec> {
    let mut spec = UserSpec { who: who(cursor)?, plugin: None, password: None, replaced: None };
    if !cursor.eat("IDENTIFIED") {
        return Ok(spec);
    }
    spec.plugin = cursor.after("WITH", plugin)?;
    cursor.refuse("BY RANDOM", "random passwords")?;
    spec.password = Some(match spec.plugin {
        _ if cursor.eat("BY") => NewPassword::Clear(secret(cursor)?),
        Some(plugin) => match cursor.after("AS", Cursor::string)? {
            Some(text) if !text.is_empty() => {
                NewPassword::Hashed(PasswordHash::from_text(plugin, &text)?)
            }
            _ => NewPassword::Clear(Secret::default()),
        },
        None => return Err(cursor.error()),
    });
    spec.replaced = cursor.after("REPLACE", secret)?;
    Ok(spec)
}

fn plugin(cursor: &mut Cursor) -> Result<Plugin> {
    // The name is not repeated: someone who confuses WITH and BY has put a password there.
    Plugin::named(cursor.identifier_or_string()?.as_bytes()).ok_or_else(|| {
        let message =
            "The plugin is not loaded: Copra has caching_sha2_password and mysql_native_password";
        SqlError::new(ErrorCode::PluginIsNotLoaded, message)
    })
}

fn options(cursor: &mut Cursor) -> Result<Options> {
    let mut options = Options::default();
    loop {
        if cursor.eat("REQUIRE SSL") {
            options.requires_tls = Some(true);
        } else if cursor.eat("REQUIRE NONE") {
            options.requires_tls = Some(false);
        } else if cursor.eat("ACCOUNT LOCK") {
            options.locked = Some(true);
        } else if cursor.eat("ACCOUNT UNLOCK") {
            options.locked = Some(false);
        } else if !DEFAULT_OPTIONS.iter().any(|words| cursor.eat(words)) {
            MISSING_OPTIONS.iter().try_for_each(|(words, what)| cursor.refuse(words, what))?;
            return Ok(options);
        }
    }
}

/// `privileges ON level`, and after `preposition` the accounts.
fn grant(cursor: &mut Cursor, preposition: &str) -> Result<Grant> {
    let listed = if cursor.eat("ALL PRIVILEGES") || cursor.eat("ALL") {
        None
    } else {
        let each = cursor.comma_separated(privilege)?;
        Some(each.into_iter().fold(Privileges::NONE, |all, one| all | one))
    };
    cursor.expect("ON")?;
    let level = level(cursor)?;
    let privileges = listed.unwrap_or(level.grantable() - Privileges::GRANT_OPTION);
    if !level.grantable().contains(privileges) {
        return Err(misplaced(privileges, &level));
    }
    cursor.expect(preposition)?;
    Ok(Grant { privileges, level, users: cursor.comma_separated(who)? })
}

fn privilege(cursor: &mut Cursor) -> Result<Privileges> {
    if cursor.eat("USAGE") {
        return Ok(Privileges::NONE);
    }
    if cursor.eat("GRANT OPTION") {
        return Ok(Privileges::GRANT_OPTION);
    }
    let named = Privileges::NAMED.iter().filter(|(_, name)| cursor.peek_is(name));
    let Some(&(privilege, name)) = named.max_by_key(|(_, name)| name.len()) else {
        let name = cursor.identifier_or_string()?;
        return Err(SqlError::unsupported(format!("roles, or the privilege {name}")));
    };
    cursor.expect(name)?;
    cursor.refuse("(", "privileges on columns")?;
    Ok(privilege)
}

fn level(cursor: &mut Cursor) -> Result<Level> {
    cursor.refuse("PROCEDURE", "stored routines")?;
    cursor.refuse("FUNCTION", "stored routines")?;
    cursor.eat("TABLE");
    if cursor.eat("* . *") {
        return Ok(Level::Global);
    }
    if cursor.eat("*") {
        return Ok(Level::Database(String::new()));
    }
    let part = |cursor: &mut Cursor| match cursor.identifier()? {
        name if name.is_empty() => Err(cursor.error()),
        name => limited(name, "identifier", MAX_NAME_CHARS),
    };
    let first = part(cursor)?;
    Ok(if cursor.eat(". *") {
        Level::Database(first)
    } else if cursor.eat(".") {
        Level::Table { database: first, name: part(cursor)? }
    } else {
        Level::Table { database: String::new(), name: first }
    })
}

fn misplaced(privileges: Privileges, level: &Level) -> SqlError {
    if let Some(name) = (privileges & Privileges::DYNAMIC).names().first() {
        let message = format!("Illegal privilege level specified for {name}");
        SqlError::new(ErrorCode::IllegalPrivilegeLevel, message)
    } else if matches!(level, Level::Database(_)) {
        SqlError::new(ErrorCode::WrongUsage, "Incorrect usage of DB GRANT and GLOBAL PRIVILEGES")
    } else {
        let message = "Illegal GRANT/REVOKE command; please consult the manual to see which \
                       privileges can be used";
        SqlError::new(ErrorCode::IllegalGrantForTable, message)
    }
}
