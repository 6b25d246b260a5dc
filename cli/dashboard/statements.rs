//! The costliest statements, the slow queries, and plans.

use std::cmp::Reverse;

use axum::extract::Path;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::{Extension, Json};
use copra_sql_node::observe::{PlanNode, SlowQuery, StatementSummary};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Account, Failure, in_time};

const TOP_STATEMENTS: usize = 50;
/// The list of slow queries is asked for every few seconds, so it has only the start of each.
const LISTED_CHARS: usize = 400;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Order {
    Total,
    Count,
    Mean,
    Max,
    Errors,
}

#[derive(Deserialize)]
pub(super) struct Question {
    sql: String,
    database: Option<String>,
}

pub(super) async fn top(
    Extension(inspector): Account,
    Path(order): Path<Order>,
) -> Json<Vec<StatementSummary>> {
    let mut summaries = inspector.observer().summaries();
    summaries.sort_by_key(|summary| {
        Reverse(match order {
            Order::Total => summary.total_micros,
            Order::Count => summary.count,
            Order::Mean => summary.total_micros / summary.count.max(1),
            Order::Max => summary.max_micros,
            Order::Errors => summary.errors,
        })
    });
    summaries.truncate(TOP_STATEMENTS);
    Json(summaries)
}

pub(super) async fn slow_queries(Extension(inspector): Account) -> Json<Value> {
    let listed = inspector.observer().slow_queries().into_iter().map(|query| {
        json!({
            "id": query.id,
            "text": String::from_iter(query.text.chars().take(LISTED_CHARS)),
            "user": query.user,
            "database": query.database,
            "started_micros": query.started_micros,
            "micros": query.micros,
            "rows": query.rows,
            "error": query.error,
            "has_plan": query.plan.is_some(),
        })
    });
    Json(listed.collect())
}

pub(super) async fn slow_query(
    Extension(inspector): Account,
    Path(id): Path<u64>,
) -> Result<Json<SlowQuery>, Failure> {
    match inspector.observer().slow_queries().iter().find(|query| query.id == id) {
        Some(query) => Ok(Json(SlowQuery::clone(query))),
        None => Err(Failure::new(StatusCode::NOT_FOUND, "That slow query is no longer kept.")),
    }
}

pub(super) async fn explain(
    Extension(inspector): Account,
    question: Result<Json<Question>, JsonRejection>,
) -> Result<Json<PlanNode>, Failure> {
    let Json(Question { sql, database }) =
        question.map_err(|rejection| Failure::new(rejection.status(), rejection.body_text()))?;
    in_time(inspector.explain(database, &sql)).await.map(Json)
}
