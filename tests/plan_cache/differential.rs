//! Two sessions run the same seeded statements on copies of a table, one with the cache and one
//! without. `COPRA_SEEDS=0..200` runs more.

use mysql::prelude::{Protocol, Queryable};
use mysql::{QueryResult, Value};

use super::statements::{COLUMNS, Form, Generator};
use super::was_cached;
use crate::support::{Client, Cluster, error_code};

const FORMS_PER_SEED: usize = 40;
const EXECUTIONS_PER_FORM: usize = 10;

struct Side {
    client: Client,
    /// Starts the names of its databases, and stands as `$` in statements and answers.
    name: String,
    id: u32,
}

fn describe<P: Protocol>(mut result: QueryResult<P>) -> mysql::Result<Vec<String>> {
    let (affected, id) = (result.affected_rows(), result.last_insert_id());
    let mut lines = vec![format!("{affected} {id:?} {}", result.info_str())];
    lines.extend(result.columns().as_ref().iter().map(|column| {
        let names = [column.schema_str(), column.org_name_str(), column.name_str()];
        let size = (column.column_length(), column.decimals(), column.character_set());
        format!("{names:?} {:?} {size:?} {:?}", column.column_type(), column.flags())
    }));
    for row in result.by_ref() {
        lines.push(row?.unwrap().iter().map(|value| value.as_sql(false) + " ").collect());
    }
    Ok(lines)
}

/// Doubles are written as decimals, and as floating-point numbers only if they are large.
fn as_text(form: &Form, values: &[Value]) -> String {
    let mut literals = values.iter().map(|value| match value {
        Value::Double(double) => format!("{double:?}"),
        other => other.as_sql(false),
    });
    form.sql
        .split('?')
        .map(|piece| piece.to_owned() + &literals.next().unwrap_or_default())
        .collect()
}

impl Side {
    fn new(cluster: &Cluster, name: String, caches: bool) -> Self {
        let mut client = cluster.connect();
        // Every statement then leaves its plan in the slow log.
        client.run(&format!("set copra_plan_cache = {caches}, long_query_time = 0"));
        Self { id: client.conn.connection_id(), client, name }
    }

    /// All that the client can learn of a statement, and whether it is known to have been cached.
    fn run(&mut self, sql: &str, values: Option<&[Value]>) -> (Vec<String>, bool) {
        let (conn, sql) = (&mut self.client.conn, sql.replace('$', &self.name));
        let result = match values {
            Some(values) => conn.exec_iter(&*sql, values.to_vec()).and_then(describe),
            None => conn.query_iter(&sql).and_then(describe),
        };
        let has_warnings = result.is_err() || conn.warnings() > 0;
        let mut lines = result.unwrap_or_else(|error| {
            assert!(error_code(&error).is_some_and(|code| code != 1105), "{sql}\n{error}");
            vec![error.to_string()]
        });
        if has_warnings {
            lines.extend(self.client.rows("show warnings").concat());
        }
        let lines = lines.iter().map(|line| line.replace(&self.name, "$")).collect();
        (lines, !has_warnings && was_cached(&mut self.client))
    }

    /// Those of its latest statements on the table, with their ranges and estimates.
    fn plans(&mut self) -> Vec<String> {
        let plans: Vec<String> = self.client.column(&format!(
            "select plan from information_schema.copra_slow_queries where connection_id = {} \
             and (sql_text like '% from t %' or sql_text like 'update %') \
             and sql_text not like 'select plan%' order by id desc limit {EXECUTIONS_PER_FORM}",
            self.id
        ));
        plans.iter().map(|plan| plan.replace(&self.name, "$")).collect()
    }
}

/// Returns how many statements were seen to come from the cache.
fn compare(cluster: &Cluster, seed: u64) -> usize {
    let mut generator = Generator::new(seed);
    let mut cached = Side::new(cluster, format!("seed{seed}on"), true);
    let mut fresh = Side::new(cluster, format!("seed{seed}no"), false);
    let mut hits = 0;
    let mut both = |cached: &mut Side, fresh: &mut Side, sql: &str, values: Option<&[Value]>| {
        let ((actual, was_hit), (expected, _)) = (cached.run(sql, values), fresh.run(sql, values));
        assert_eq!(actual, expected, "seed {seed}: {sql} with {values:?}");
        hits += usize::from(was_hit);
    };
    for database in ["$_a", "$_b"] {
        let create = format!("create table t ({COLUMNS}, {})", generator.keys());
        let setup =
            format!("create database {database}; use {database}; {create}; {}", generator.fill());
        for side in [&mut cached, &mut fresh] {
            side.client.run(&setup.replace('$', &side.name));
        }
    }
    for _ in 0..FORMS_PER_SEED {
        let (form, is_prepared) = (generator.form(), generator.below(2) == 0);
        for _ in 0..EXECUTIONS_PER_FORM {
            if generator.below(12) == 0 {
                both(&mut cached, &mut fresh, &generator.event(), None);
            }
            let values: Vec<_> = form.holes.iter().map(|column| generator.value(column)).collect();
            match is_prepared {
                true => both(&mut cached, &mut fresh, &form.sql, Some(&values)),
                false => both(&mut cached, &mut fresh, &as_text(&form, &values), None),
            }
        }
        let (actual, expected) = (cached.plans(), fresh.plans());
        let common = actual.len().min(expected.len());
        assert_eq!(actual[..common], expected[..common], "seed {seed}: the plans of {}", form.sql);
        both(&mut cached, &mut fresh, "select * from t limit 1000", None);
    }
    for side in [&mut cached, &mut fresh] {
        side.client.run(&"drop database $_a; drop database $_b".replace('$', &side.name));
    }
    hits
}

#[test]
fn a_cached_plan_gives_what_a_fresh_one_does() {
    let cluster = Cluster::serve();
    cluster.connect().run("set global copra_auto_analyze = off");
    let seeds = crate::generator::seeds();
    let executions = seeds.clone().count() * FORMS_PER_SEED * EXECUTIONS_PER_FORM;
    let hits: usize = seeds.map(|seed| compare(&cluster, seed)).sum();
    println!("{hits} of {executions} executions came from the cache, with no warning");
    assert!(hits > executions / 5);
}
