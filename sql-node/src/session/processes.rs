//! The sessions of a node, and PROCESSLIST and KILL across all SQL nodes.
//!
//! A node reaches the others by a question that the coordinator relays, so nothing is sent until
//! somebody asks, and what comes back is current.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::KvClient;
use copra_proto::coordinator::{Ask, Listen, Note};
use copra_proto::ids::ClientId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Session;
use super::context::StatementContext;
use super::information_schema::{Row, Rows, SystemTable};
use super::interrupt::{KillHandle, Killed};
use super::process::{Counts, Listing, Process};
use super::rowset::row;
use crate::SqlNode;
use crate::accounts::Identity;
use crate::executor::sql_error;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) const PROCESSLIST: SystemTable = SystemTable {
    name: "PROCESSLIST",
    columns: "#ID,USER,HOST,=DB,COMMAND,#TIME,STATE,INFO",
    rows: Rows::Fetched(|source| Box::pin(list(source.context))),
};

/// The sessions of one node.
pub(crate) struct Connections {
    /// The node's name to the coordinator.
    node: ClientId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: BTreeMap<u32, Connection>,
    /// Of the sessions that have ended.
    past: Totals,
}

struct Connection {
    identity: Identity,
    process: Process,
    kill: KillHandle,
}

/// What a node has done since it started.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub logins: u64,
    pub most_open: u64,
    pub open: u64,
    pub running: u64,
    pub statements: Counts,
}

#[derive(Serialize, Deserialize)]
enum Question {
    List,
    /// With `only_of`, the session must be that user's.
    Kill {
        id: u32,
        what: Killed,
        only_of: Option<String>,
    },
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Sessions(Vec<Listing>),
    Killed,
    NotOwner,
    NotHere,
}

impl Totals {
    fn add(&mut self, process: &Process) {
        let pairs = self.statements.iter_mut().zip(process.counts());
        pairs.for_each(|(total, count)| *total += count);
    }
}

impl Connections {
    pub fn new(node: ClientId) -> Arc<Self> {
        Arc::new(Self { node, state: Mutex::default() })
    }

    pub(super) fn add(&self, session: &Session) {
        let connection = Connection {
            identity: session.identity.clone(),
            process: session.process.clone(),
            kill: session.kill.clone(),
        };
        let mut state = self.state.lock();
        state.open.insert(session.state.connection_id, connection);
        state.past.logins += 1;
        state.past.most_open = state.past.most_open.max(state.open.len() as u64);
    }

    pub(super) fn remove(&self, session: &Session) {
        let (mut state, id) = (self.state.lock(), session.state.connection_id);
        state.past.add(&session.process);
        // A connection that changes its user has two sessions for a moment.
        if state.open.get(&id).is_some_and(|known| known.kill.is(&session.kill)) {
            state.open.remove(&id);
        }
    }

    pub(super) fn totals(&self) -> Totals {
        let state = self.state.lock();
        let mut totals = Totals { open: state.open.len() as u64, ..state.past };
        for connection in state.open.values() {
            totals.add(&connection.process);
            totals.running += u64::from(connection.process.is_running());
        }
        totals
    }

    fn answer(&self, question: &Question) -> Answer {
        let state = self.state.lock();
        match question {
            Question::List => {
                let listings =
                    state.open.iter().map(|(&id, Connection { identity, process, .. })| {
                        process.listing(id, identity.user(), identity.host())
                    });
                Answer::Sessions(listings.collect())
            }
            Question::Kill { id, what, only_of } => match state.open.get(id) {
                None => Answer::NotHere,
                Some(found) if only_of.as_ref().is_some_and(|own| own != found.identity.user()) => {
                    Answer::NotOwner
                }
                Some(found) => {
                    found.kill.raise(*what);
                    Answer::Killed
                }
            },
        }
    }

    /// Answers the other nodes for as long as this one runs.
    pub fn answer_others(self: &Arc<Self>, kv: KvClient) -> impl Future<Output = ()> + use<> {
        let (weak, client) = (Arc::downgrade(self), self.node);
        async move {
            let mut answers = Vec::new();
            loop {
                let asked =
                    kv.listen(Listen { client, answers: std::mem::take(&mut answers) }).await;
                if asked.is_err() {
                    sleep(RETRY_PAUSE).await;
                }
                let Some(connections) = weak.upgrade() else { return };
                for Note { id, body } in asked.unwrap_or_default() {
                    // A question that this version cannot read gets an empty answer.
                    let question = rmp_serde::from_slice::<Question>(&body).ok();
                    let body = question.and_then(|asked| encode(&connections.answer(&asked)).ok());
                    answers.push(Note { id, body: body.unwrap_or_default() });
                }
            }
        }
    }
}

fn encode(message: &impl Serialize) -> Result<Bytes> {
    rmp_serde::to_vec_named(message).map(Bytes::from).map_err(SqlError::internal)
}

/// The other nodes' answers, and how many gave none.
async fn ask_others(node: &SqlNode, question: &Question) -> Result<(Vec<Answer>, usize)> {
    let ask = Ask { client: node.connections().node, body: encode(question)? };
    let replies = node.kv().ask(ask).await.map_err(sql_error)?;
    let answers: Vec<Answer> =
        replies.bodies.iter().filter_map(|body| rmp_serde::from_slice(body).ok()).collect();
    let silent = replies.silent as usize + replies.bodies.len() - answers.len();
    Ok((answers, silent))
}

async fn list(context: &StatementContext<'_>) -> Result<Vec<Row>> {
    let (mut answers, silent) = ask_others(context.node, &Question::List).await?;
    if silent > 0 {
        let message = format!("{silent} SQL node(s) did not answer, so their sessions are missing");
        context.eval.warn(ErrorCode::Unavailable, message);
    }
    answers.push(context.node.connections().answer(&Question::List));
    let mut sessions = Vec::new();
    for answer in answers {
        if let Answer::Sessions(listed) = answer {
            sessions.extend(listed);
        }
    }
    sessions.retain(|session| context.rights().sees_sessions_of(&session.user));
    sessions.sort_by_key(|session| session.id);
    let describe = |session: Listing| {
        let Listing { id, user, host, database, seconds, state, statement } = session;
        let command = if statement.is_some() { "Query" } else { "Sleep" };
        row![u64::from(id), user, host, database, command, seconds, state, statement]
    };
    Ok(sessions.into_iter().map(describe).collect())
}

impl Session {
    pub(super) async fn kill_connection(&mut self, id: u64, what: Killed) -> Result<()> {
        let unknown = || SqlError::new(ErrorCode::NoSuchThread, format!("Unknown thread id: {id}"));
        let catalog = self.node.catalog().latest().await?;
        let only_of = self.identity.rights(&catalog).kills_only().map(str::to_owned);
        let question = Question::Kill { id: id.try_into().map_err(|_| unknown())?, what, only_of };
        let (answers, silent) = match self.node.connections().answer(&question) {
            Answer::NotHere => ask_others(&self.node, &question).await?,
            answer => (vec![answer], 0),
        };
        match answers.iter().find(|answer| !matches!(answer, Answer::NotHere)) {
            Some(Answer::NotOwner) => {
                let message = format!("You are not owner of thread {id}");
                Err(SqlError::new(ErrorCode::KillDenied, message))
            }
            // A statement that kills itself is interrupted like any other.
            Some(_) => self.kill.guard(None, async { Ok(()) }).await,
            None if silent > 0 => {
                let message = format!("Thread {id} may be on a SQL node that did not answer");
                Err(SqlError::new(ErrorCode::Unavailable, message))
            }
            None => Err(unknown()),
        }
    }
}
