use copra_compute::Value;
use proptest::prelude::*;

use super::ast::{Expr, InsertSource, QueryBody, SelectItem};
use super::*;

fn statement(sql: impl AsRef<[u8]>) -> Result<Statement> {
    Ok(parse(sql.as_ref(), Options::default())?.expect("a statement").statement)
}

fn error_of(sql: &str) -> u16 {
    statement(sql).expect_err(sql).number()
}

fn items(sql: &str) -> Vec<SelectItem> {
    match parse_query(sql).unwrap().body {
        QueryBody::Select(select) => select.items,
        other => panic!("not a SELECT: {other:?}"),
    }
}

fn inserted(sql: impl AsRef<[u8]>) -> InsertSource {
    match statement(sql).unwrap() {
        Statement::Insert(insert) => insert.source,
        other => panic!("not an INSERT: {other:?}"),
    }
}

#[test]
fn operators_bind_as_in_mysql() {
    for (text, grouped) in [
        ("a = 1 XOR b = 2", "(a = 1) XOR (b = 2)"),
        ("1 = 1 || 0", "(1 = 1) OR 0"),
        ("a OR b XOR c AND d", "a OR (b XOR (c AND d))"),
        ("2 * 3 ^ 1", "2 * (3 ^ 1)"),
        ("j->'$.a' + 1", "(j->'$.a') + 1"),
        ("BINARY a = b", "(BINARY a) = b"),
        ("a LIKE 'x' = 1", "(a LIKE 'x') = 1"),
        ("a = b LIKE 'x'", "a = (b LIKE 'x')"),
        ("a MOD 2 + 1", "(a % 2) + 1"),
        ("!a = b", "(NOT a) = b"),
        ("NOT a = b", "NOT (a = b)"),
        ("NOT a BETWEEN 1 AND 2 AND b", "(NOT (a BETWEEN 1 AND 2)) AND b"),
        ("a = b IS NULL", "(a = b) IS NULL"),
        ("a < b < c", "(a < b) < c"),
        ("a | b & c << 1 + 2", "a | (b & (c << (1 + 2)))"),
        ("-a ^ b", "(-a) ^ b"),
        ("1--1", "1 - (-1)"),
        (
            "a + INTERVAL 1 DAY - INTERVAL (b) HOUR",
            "DATE_SUB(DATE_ADD(a, INTERVAL 1 DAY), INTERVAL b HOUR)",
        ),
        ("a > ALL (SELECT 1)", "NOT (a <= ANY (SELECT 1))"),
        ("a IN ((SELECT 1) UNION (SELECT 2))", "a = ANY (((SELECT 1)) UNION (SELECT 2))"),
    ] {
        assert_eq!(parse_expr(text).unwrap(), parse_expr(grouped).unwrap(), "{text}");
    }
}

#[test]
fn joins_nest_as_in_mysql() {
    for (text, grouped) in [
        ("a, b JOIN c ON x", "a, (b JOIN c ON x)"),
        ("a JOIN b JOIN c ON x", "(a JOIN b) JOIN c ON x"),
        ("a JOIN (b, c) LEFT JOIN d ON x", "(a JOIN (b, c)) LEFT JOIN d ON x"),
        ("a LEFT JOIN b JOIN c ON x ON y", "a LEFT JOIN (b JOIN c ON x) ON y"),
        ("((SELECT 1)) a, ((SELECT 2) b)", "(SELECT 1) a, (SELECT 2) b"),
    ] {
        let from = |tables| parse_query(&format!("SELECT * FROM {tables}")).unwrap();
        assert_eq!(from(text), from(grouped), "{text}");
    }
}

#[test]
fn select_items_are_named_by_their_text() {
    let names: Vec<String> =
        items("SELECT 1 +  2, t.`a b`, 'text', null, Count( * ), x y, z AS 'Z'")
            .into_iter()
            .filter_map(
                |item| if let SelectItem::Expr { name, .. } = item { Some(name) } else { None },
            )
            .collect();
    assert_eq!(names, ["1 +  2", "a b", "text", "NULL", "Count( * )", "y", "Z"]);
}

#[test]
fn version_comments_run_up_to_our_version() {
    let sql = "SELECT 1 /*!40101 , 2 */ /*! , 3*/ /*!99999 , 4 */ /*M!100100 , 5 */ -- , 6\n # , 7";
    assert_eq!(items(sql).len(), 3);
    assert!(parse(b" -- only a comment", Options::default()).unwrap().is_none());
}

#[test]
fn statements_are_parsed_one_at_a_time() {
    let sql = b"SELECT ';', ?, ?; SELECT 2;  ";
    let first = parse(sql, Options::default()).unwrap().unwrap();
    assert_eq!(first.parameters, 2);
    let second = parse(&sql[first.next.unwrap()..], Options::default()).unwrap().unwrap();
    assert_eq!((second.parameters, second.next), (0, None));
}

#[test]
fn literal_rows_skip_the_tree() {
    let InsertSource::Literals { width, values } =
        inserted(b"INSERT INTO t VALUES (-1, 'a''\\n\xff'), (NULL, 18446744073709551615)")
    else {
        panic!("the rows are all literals");
    };
    assert_eq!(width, 2);
    assert_eq!(
        *values,
        [Value::Int(-1), Value::from(&b"a'\n\xff"[..]), Value::Null, Value::UInt(u64::MAX)]
    );
}

#[test]
fn a_late_expression_keeps_the_earlier_rows() {
    let InsertSource::Rows(rows) = inserted("INSERT t VALUES (1, 2), (3, 4 + 1), (5, DEFAULT)")
    else {
        panic!("one value is an expression");
    };
    assert_eq!(rows.iter().map(Vec::len).collect::<Vec<_>>(), [2, 2, 2]);
    assert_eq!(rows[1][1], parse_expr("4 + 1").unwrap());
    assert_eq!(rows[2][1], Expr::Default(None));
}

#[test]
fn stored_text_does_not_depend_on_the_mode() {
    let options = Options {
        ansi_quotes: true,
        no_backslash_escapes: true,
        pipes_as_concat: true,
        ..Options::default()
    };
    let mut cursor = Cursor::new(br#""a" /* note */ = 'x\' || b -- end"#, options);
    let start = cursor.position();
    let expr = cursor.expr().unwrap();
    assert_eq!(parse_expr(&cursor.portable_text_since(start)).unwrap(), expr);
}

#[test]
fn what_mysql_lacks_is_a_syntax_error() {
    for sql in [
        "SELECT $$",
        "SELECT 1 FROM select",
        "SELECT 1,",
        "SELECT 1, * FROM t",
        "SELECT a FROM t FULL JOIN u ON x",
        "SELECT a FROM t LEFT JOIN u",
        "SELECT a FROM t ORDER BY a NULLS FIRST",
        "SELECT a FROM t LIMIT -1",
        "SELECT a IS NULL + 1",
        "SELECT 1 + NOT 0",
        "SELECT a IN ()",
        "SELECT CAST(1 AS INTEGER)",
        "SELECT SUM(*) FROM t",
        "SELECT row_number()",
        "SELECT (SELECT 1 INTO @a)",
        "SELECT 1 INTO @a INTO @b",
        "SELECT 'open",
        "SELECT 1 /* open",
        "SELECT x'f'",
        "DELETE FROM t RETURNING a",
    ] {
        assert_eq!(error_of(sql), 1064, "{sql}");
    }
}

#[test]
fn what_only_copra_lacks_is_refused_by_name() {
    for sql in [
        "SELECT a FROM t PARTITION (p)",
        "SELECT MATCH (a) AGAINST ('x')",
        "SELECT 1 INTO OUTFILE 'f'",
    ] {
        assert_eq!(error_of(sql), 1235, "{sql}");
    }
}

#[test]
fn long_chains_are_flat() {
    let chain = vec!["a = 1"; 5000].join(" OR ");
    assert!(matches!(parse_expr(&chain).unwrap(), Expr::Or(terms) if terms.len() == 5000));
    let list = format!("a IN ({})", vec!["1"; 100_000].join(","));
    assert!(
        matches!(parse_expr(&list).unwrap(), Expr::InList { list, .. } if list.len() == 100_000)
    );
}

#[test]
fn tall_trees_are_refused() {
    let check = || {
        let many = 100_000;
        for sql in [
            format!("SELECT {}1", "(".repeat(many)),
            format!("SELECT {}1", "- ".repeat(many)),
            format!("SELECT {}1", "NOT ".repeat(many)),
            format!("SELECT 1{}", " + 1".repeat(many)),
            format!(
                "SELECT {}1{}",
                "(".repeat(100),
                format!("{})", " + 1".repeat(100)).repeat(100)
            ),
            format!("SELECT * FROM {}", "(".repeat(many)),
            format!("SELECT * FROM t{}", " JOIN t".repeat(many)),
            format!("SELECT 1{}", " EXCEPT SELECT 1".repeat(many)),
            "SELECT (".repeat(many),
            format!("SELECT 1 FROM t{}", " FOR UPDATE".repeat(many)),
        ] {
            assert_eq!(error_of(&sql), 1473, "{sql:.40}");
        }
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(check).unwrap().join().unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_text_never_panics(edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4), cut: prop::sample::Index) {
        let mut sql = br"WITH c AS (SELECT @`v`, N'a\'', x'0f', .5e3) SELECT /*!80000 t.*, */ sum(a) OVER (ROWS 1 PRECEDING), @@x.y
            FROM (t, c) WHERE a IN (1, ?) AND d + INTERVAL (1) DAY > _binary 'z' LIMIT 1, 2".to_vec();
        for (at, byte) in edits {
            let at = at.index(sql.len());
            sql[at] = byte;
        }
        for text in [&sql[..], &sql[..cut.index(sql.len())]] {
            if let Err(error) = parse(text, Options::default()) {
                prop_assert!([1064, 1235, 1248, 1300, 1367].contains(&error.number()), "{error}");
            }
        }
    }
}
