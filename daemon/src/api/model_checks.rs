//! Refusing work at once whose model could not be reached, or not be paid for under its budget.

use std::collections::BTreeSet;

use futures_util::future::OptionFuture;
use hermes_model::Endpoint;
use hermes_proto::budget::Budget;
use hermes_proto::error::Error;
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::Task;

use super::Caller;
use crate::session::PreparedWork;

impl Caller {
    pub(super) async fn check_models(
        &self,
        work: &PreparedWork,
        tasks: &[Task],
    ) -> Result<(), Error> {
        let in_dollars =
            work.budget.needs_price() || work.settings().config.budget.day.usd.is_some();
        let mut seen = BTreeSet::new();
        for (index, task) in tasks.iter().enumerate() {
            let model = task.model.as_deref();
            let needs_price = in_dollars || task.budget.is_some_and(|budget| budget.needs_price());
            if seen.insert((model, needs_price)) {
                let endpoint = Endpoint::for_child(work.settings(), &work.choice, model);
                let endpoint = endpoint.map_err(Error::of_config)?;
                if needs_price && let Err(error) = self.check_priced(&endpoint).await {
                    return Err(Error::config(format!("task {index}: {error}")));
                }
            }
        }
        Ok(())
    }

    /// A limit in dollars that is set on a model with no price would fail every request from then on.
    pub(super) async fn check_dollars(
        &self,
        work: &PreparedWork,
        subagent: Option<&AgentId>,
        budget: Option<Budget>,
    ) -> Result<(), Error> {
        if !budget.is_some_and(|budget| budget.needs_price()) {
            return Ok(());
        }
        let found =
            OptionFuture::from(subagent.map(|id| self.journal().subagent(id.clone()))).await;
        let model = found.transpose()?.flatten().map(|subagent| subagent.model);
        let endpoint = match model.is_some() || work.source.only_spawns() {
            true => Endpoint::for_child(work.settings(), &work.choice, model.as_deref()),
            false => Endpoint::for_root(work.settings(), &work.choice),
        };
        self.check_priced(&endpoint.map_err(Error::of_config)?).await
    }

    pub(super) async fn check_priced(&self, endpoint: &Endpoint) -> Result<(), Error> {
        let price = self.services().models.price(endpoint, true).await;
        price.map(drop).ok_or_else(|| Error::config(hermes_core::spend::no_price(endpoint.model())))
    }
}
