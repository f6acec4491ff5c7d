//! What the Sentinels say about the primary. Each is asked ten times a second, because one that starts
//! a failover promotes a replica about a fifth of a second later.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use redis::Pipeline;

use super::connection::Connection;
use super::dialer::{Dialer, ask, succeeded};
use super::url::Address;

const PAUSE: Duration = Duration::from_millis(100);

/// The pause after a Sentinel has failed to answer.
const LONG_PAUSE: Duration = Duration::from_secs(1);

/// One Sentinel's last answer.
#[derive(Clone, PartialEq)]
struct View {
    primary: Address,
    /// Grows with each failover. 0 if the Sentinel does not tell this user.
    epoch: u64,
    /// It has begun a failover, and has promoted no replica yet.
    is_changing: bool,
}

pub(super) enum Primaries {
    /// The primaries that the best-informed Sentinels name: one, unless they disagree or are silent.
    Named(Vec<Address>),
    Changing,
}

/// `None` for a Sentinel that has not answered its last question.
pub(super) struct Sentinels(Mutex<Vec<Option<View>>>);

impl Sentinels {
    pub(super) fn new(count: usize) -> Self {
        Self(Mutex::new(vec![None; count]))
    }

    pub(super) fn primaries(&self) -> Primaries {
        let views = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let latest = views.iter().flatten().map(|view| view.epoch).max();
        let best = views
            .iter()
            .flatten()
            .filter(|view| Some(view.epoch) == latest);
        match best.clone().any(|view| view.is_changing) {
            true => Primaries::Changing,
            false => Primaries::Named(best.map(|view| view.primary.clone()).collect()),
        }
    }
}

/// The questions to one Sentinel.
pub(super) struct Watch {
    index: usize,
    connection: Option<Connection>,
    pause: Duration,
    /// Whether its last answer differs from the one before.
    pub(super) has_news: bool,
}

impl Watch {
    pub(super) fn new(index: usize) -> Self {
        Self {
            index,
            connection: None,
            pause: Duration::ZERO,
            has_news: false,
        }
    }

    pub(super) async fn ask_again(&mut self, dialer: &Dialer) {
        tokio::time::sleep(self.pause).await;
        self.pause = self.ask(dialer).await.map_or(LONG_PAUSE, |()| PAUSE);
    }

    /// Notes the answer among the dialer's [`Sentinels`]. The error names this Sentinel.
    pub(super) async fn ask(&mut self, dialer: &Dialer) -> Result<(), String> {
        let (index, answer) = (self.index, dialer.in_time(self.view(dialer)).await);
        let view = &mut dialer
            .sentinels
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)[index];
        self.has_news = view.as_ref() != answer.as_ref().ok();
        *view = answer.as_ref().ok().cloned();
        answer
            .map(drop)
            .map_err(|cause| format!("Sentinel {}: {cause}", dialer.seeds[index]))
    }

    /// The connection is kept only if the question is answered.
    async fn view(&mut self, dialer: &Dialer) -> Result<View, String> {
        let service = dialer.service.as_deref().unwrap_or_default();
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                dialer
                    .open(&dialer.seeds[self.index], &dialer.sentinel_login)
                    .await?
            }
        };
        let mut questions = Pipeline::new();
        for question in ["GET-MASTER-ADDR-BY-NAME", "MASTER"] {
            questions.cmd("SENTINEL").arg((question, service));
        }
        let mut replies = ask(&mut connection, questions).await?;
        let details: HashMap<String, String> =
            redis::from_redis_value(replies.swap_remove(1)).unwrap_or_default();
        let Ok(Some((host, port))) =
            redis::from_redis_value::<Option<(String, u16)>>(succeeded(replies.swap_remove(0))?)
        else {
            return Err(format!("it knows no service {service:?}"));
        };
        self.connection = Some(connection);
        // Until a failover has ended, the details are those of the old primary.
        let detail = |name: &str| details.get(name).map_or("", String::as_str);
        let names_the_old = detail("ip") == host && detail("port") == port.to_string();
        Ok(View {
            primary: Address::Tcp(host, port),
            epoch: detail("config-epoch").parse().unwrap_or(0),
            is_changing: names_the_old && detail("flags").contains("failover_in_progress"),
        })
    }
}
