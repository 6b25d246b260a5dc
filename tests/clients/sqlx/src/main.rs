//! Drives the database at a URL with `sqlx`, and panics if an answer is wrong.

use sqlx::error::ErrorKind;
use sqlx::mysql::MySqlPoolOptions;
use sqlx::{Column, Executor, TypeInfo, query, query_as, query_scalar};

const PETS: &str = "CREATE TABLE pets (
    id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, name VARCHAR(20) NOT NULL UNIQUE,
    tame BOOL NOT NULL, weight DOUBLE, photo BLOB, age SMALLINT CHECK (age >= 0))";
const INSERT: &str = "INSERT INTO pets (name, tame, weight, photo, age) VALUES (?, ?, ?, ?, ?)";

type Pet = (u64, String, bool, Option<f64>, Vec<u8>, i16);

fn main() -> Result<(), sqlx::Error> {
    let url = std::env::args().nth(1).expect("the only argument is a mysql:// URL");
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(check(&url))?;
    println!("done");
    Ok(())
}

async fn check(url: &str) -> Result<(), sqlx::Error> {
    let pool = MySqlPoolOptions::new().max_connections(2).connect(url).await?;
    pool.execute(PETS).await?;
    let insert = |name: &'static str, age: i16| {
        query(INSERT).bind(name).bind(true).bind(None::<f64>).bind(vec![0u8, 255]).bind(age)
    };
    assert_eq!(insert("旺财", 3).execute(&pool).await?.last_insert_id(), 1);
    let pet: Pet = query_as("SELECT * FROM pets WHERE id = ?").bind(1).fetch_one(&pool).await?;
    assert_eq!(pet, (1, "旺财".to_owned(), true, None, vec![0, 255], 3));

    for (name, age, kind) in
        [("旺财", 1, ErrorKind::UniqueViolation), ("Rex", -1, ErrorKind::CheckViolation)]
    {
        let error = insert(name, age).execute(&pool).await.expect_err("a bad row was inserted");
        assert_eq!(error.as_database_error().map(|error| error.kind()), Some(kind));
    }

    let count = || query_scalar::<_, i64>("SELECT COUNT(*) FROM pets");
    let mut transaction = pool.begin().await?;
    insert("Rex", 1).execute(&mut *transaction).await?;
    assert_eq!(count().fetch_one(&mut *transaction).await?, 2);
    assert_eq!(count().fetch_one(&pool).await?, 1);
    transaction.rollback().await?;
    assert_eq!(count().fetch_one(&pool).await?, 1);

    // The `query!` macros take their types from this.
    let described = pool.describe("SELECT id, tame, weight FROM pets WHERE age > ?").await?;
    let types: Vec<_> = described.columns.iter().map(|column| column.type_info().name()).collect();
    assert_eq!(types, ["BIGINT UNSIGNED", "BOOLEAN", "DOUBLE"]);
    assert_eq!(described.nullable, [Some(false), Some(false), Some(true)]);

    // `sqlx migrate` runs under this lock.
    let locked = query_scalar::<_, Option<i64>>("SELECT GET_LOCK(?, -1)").bind("migrations");
    assert_eq!(locked.fetch_one(&pool).await?, Some(1));
    Ok(())
}
