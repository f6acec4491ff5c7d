//! Asks one Sentinel about the primary. It does so ten times a second, because a Sentinel that starts a
//! failover promotes a replica about a fifth of a second later.

use std::collections::HashMap;
use std::sync::PoisonError;
use std::time::Duration;

use redis::Pipeline;

use super::{Dialer, ask, succeeded};
use crate::redis::link::connection::Connection;
use crate::redis::link::sentinel::SentinelView;
use crate::redis::link::url::Address;

const PAUSE: Duration = Duration::from_millis(100);

/// The pause after a Sentinel has failed to answer.
const LONG_PAUSE: Duration = Duration::from_secs(1);

/// The questions to one Sentinel.
pub(in crate::redis::link) struct Watch {
    index: usize,
    connection: Option<Connection>,
    pause: Duration,
    /// Whether its last answer differs from the one before.
    pub(in crate::redis::link) has_news: bool,
}

impl Watch {
    pub(in crate::redis::link) fn new(index: usize) -> Self {
        Self {
            index,
            connection: None,
            pause: Duration::ZERO,
            has_news: false,
        }
    }

    pub(in crate::redis::link) async fn ask_again(&mut self, dialer: &Dialer) {
        tokio::time::sleep(self.pause).await;
        self.pause = self.ask(dialer).await.map_or(LONG_PAUSE, |()| PAUSE);
    }

    /// Notes the answer among the dialer's `Sentinels`. The error names this Sentinel.
    pub(in crate::redis::link) async fn ask(&mut self, dialer: &Dialer) -> Result<(), String> {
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
    async fn view(&mut self, dialer: &Dialer) -> Result<SentinelView, String> {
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
        Ok(SentinelView {
            primary: Address::Tcp(host, port),
            epoch: detail("config-epoch").parse().unwrap_or(0),
            is_changing: names_the_old && detail("flags").contains("failover_in_progress"),
        })
    }
}
