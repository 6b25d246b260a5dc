//! Carries one SQL node's question to the others, and their answers back.
//!
//! SQL nodes have no internal port, so each keeps a `Listen` call waiting here. The bodies are
//! theirs: the coordinator does not read them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use copra_proto::coordinator::{Answers, Ask, Listen, Note, Questions};
use copra_proto::ids::ClientId;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use crate::clients::LIVENESS;

/// Both waits end before a caller gives its leader up, which it does after 2 s.
pub(crate) const LISTEN_WAIT: Duration = Duration::from_secs(1);
pub(crate) const ANSWER_WAIT: Duration = Duration::from_millis(1800);

#[derive(Default)]
pub(crate) struct Relay(watch::Sender<State>);

#[derive(Default)]
struct State {
    listeners: BTreeMap<ClientId, Instant>,
    open: BTreeMap<u64, Question>,
}

struct Question {
    body: Bytes,
    deadline: Instant,
    unanswered: BTreeSet<ClientId>,
    answers: Vec<Bytes>,
}

impl State {
    fn questions_for(&self, client: ClientId) -> Vec<Note> {
        let waiting = self.open.iter().filter(|(_, open)| open.unanswered.contains(&client));
        waiting.map(|(&id, open)| Note { id, body: open.body.clone() }).collect()
    }
}

impl Relay {
    pub async fn listen(&self, Listen { client, answers }: Listen) -> Questions {
        self.0.send_if_modified(|state| {
            let (now, is_news) = (Instant::now(), !answers.is_empty());
            state.listeners.insert(client, now);
            state.listeners.retain(|_, heard| now < *heard + LIVENESS);
            // Left by askers whose calls were dropped.
            state.open.retain(|_, open| now < open.deadline + LIVENESS);
            for answer in answers {
                if let Some(open) = state.open.get_mut(&answer.id)
                    && open.unanswered.remove(&client)
                {
                    open.answers.push(answer.body);
                }
            }
            is_news
        });
        let mut changes = self.0.subscribe();
        let asked = changes.wait_for(|state| !state.questions_for(client).is_empty());
        drop(timeout(LISTEN_WAIT, asked).await);
        Questions { questions: self.0.borrow().questions_for(client) }
    }

    /// `id` must differ from that of any other question, an earlier leader's too.
    pub async fn ask(&self, id: u64, Ask { client, body }: Ask, deadline: Instant) -> Answers {
        self.0.send_modify(|state| {
            let others = state.listeners.keys().copied().filter(|&listener| listener != client);
            let question =
                Question { body, deadline, unanswered: others.collect(), answers: Vec::new() };
            state.open.insert(id, question);
        });
        let mut changes = self.0.subscribe();
        let answered =
            changes.wait_for(|state| state.open.get(&id).is_none_or(|q| q.unanswered.is_empty()));
        drop(timeout_at(deadline, answered).await);
        let mut reply = Answers::default();
        self.0.send_modify(|state| {
            if let Some(open) = state.open.remove(&id) {
                reply = Answers { bodies: open.answers, silent: open.unanswered.len() as u32 };
            }
        });
        reply
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listen(client: u64, answers: Vec<Note>) -> Listen {
        Listen { client: ClientId(client), answers }
    }

    #[tokio::test(start_paused = true)]
    async fn a_question_reaches_the_others_and_counts_the_silent_until_they_are_forgotten() {
        let relay = Relay::default();
        let [asker, other, silent] = [1, 2, 3].map(|id| relay.listen(listen(id, Vec::new())));
        tokio::join!(asker, other, silent);
        for (id, silent) in [(7, 1), (8, 0)] {
            let ask = Ask { client: ClientId(1), body: "who?".into() };
            let answer = async {
                let asked = relay.listen(listen(2, Vec::new())).await.questions;
                assert_eq!(asked, [Note { id, body: "who?".into() }]);
                let note = Note { id, body: "me".into() };
                relay.listen(listen(2, vec![note.clone(), note])).await
            };
            let (answers, more) =
                tokio::join!(relay.ask(id, ask, Instant::now() + ANSWER_WAIT), answer);
            assert_eq!(answers, Answers { bodies: vec!["me".into()], silent });
            assert!(more.questions.is_empty());
            relay.listen(listen(2, Vec::new())).await;
            relay.listen(listen(2, Vec::new())).await;
        }
    }
}
