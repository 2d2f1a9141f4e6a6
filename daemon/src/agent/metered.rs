//! Every model request goes through here, so that each attempt is rate limited, reserved for and
//! billed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hermes_core::epoch::Epoch;
use hermes_core::spend::{Amount, Charge, CostEstimate};
use hermes_core::step::StepReport;
use hermes_model::{Endpoint, Failure, Permit, Price, Reply};
use hermes_proto::budget::Budget;
use hermes_proto::history::Message;
use hermes_proto::subagent::Tokens;

use super::day::{DailyBudgets, DayReservation, Today};
use super::{Services, SessionContext, SessionLink};
use crate::agent::descriptors::{self, DescriptorPermit};

/// After this long in the rate limiter, an agent checks for a pause or a steer before it sends.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// Sends one agent's model requests within its budgets.
pub struct MeteredClient {
    pub services: Arc<Services>,
    pub link: Arc<dyn SessionLink>,
    /// The nearest limits, of a task above the agent or of its session.
    pub budget: Budget,
    /// A person waits for its replies.
    pub urgent: bool,
    /// The rate limiter's permit for the next attempt.
    pub permit: Option<Permit>,
    /// The cost of the last attempt, which commits with the next report.
    pub bill: Option<Charge>,
    /// Held until the report commits, so that the connection is back in the pool for the next
    /// caller.
    pub descriptor: DescriptorPermit,
    /// How often a reply was cut at a cap of our own, which then grows.
    pub cap_raises: u32,
    /// The longest reply so far, in tokens, reasoning included.
    pub longest_reply: u64,
}

/// One request to a model.
pub struct ModelRequest<'a> {
    pub endpoint: &'a Endpoint,
    pub epoch: &'a Epoch,
    pub history: &'a [Message],
    /// A high estimate of the input, in tokens.
    pub input: u64,
    pub on_text: &'a (dyn Fn(&str) + Send + Sync),
}

impl MeteredClient {
    /// Waits for its turn at the provider, and keeps it. True if that took long.
    pub async fn queue(&mut self, endpoint: &Endpoint) -> bool {
        let began = Instant::now();
        if self.permit.is_none() {
            self.permit = Some(self.services.models.admit(endpoint, self.urgent).await);
        }
        began.elapsed() > LONG_WAIT
    }

    pub fn needs_price(&self, context: &SessionContext) -> bool {
        self.budget.usd.is_some() || context.settings.config.budget.day.usd.is_some()
    }

    /// The outer error is what to report in place of a reply, when a budget stands in the way.
    pub async fn send(
        &mut self,
        context: &SessionContext,
        request: ModelRequest<'_>,
    ) -> Result<Result<Reply, Failure>, StepReport> {
        if let Some(bill) = self.bill.take() {
            self.link.pay(bill).await;
        }
        self.descriptor = None;
        let ModelRequest { endpoint, epoch, history, input, on_text } = request;
        let (services, config) = (self.services.clone(), &context.settings.config);
        let failed = |error| StepReport::Failed { error, partial_text: None };
        let price = services.models.price(endpoint, self.needs_price(context)).await;
        if self.needs_price(context) {
            services.models.keep_prices_fresh(endpoint, &context.settings);
        }
        self.queue(endpoint).await;
        let mut permit = self.permit.take();
        let today =
            Today::of(&services.home, config).map_err(|error| failed(format!("{error:#}")))?;
        let (model, wanted) = (epoch.model.clone(), endpoint.max_output(input, self.cap_raises));
        let rates = price.map(|price| price.at_most(input));
        let reasoning = endpoint.uncapped_reasoning(self.longest_reply);
        let mut estimate =
            CostEstimate { day: today.date(), model, input, output: wanted, reasoning, rates };
        if let Some(error) = estimate.price_error(&today.budget) {
            return Err(failed(error));
        }
        let mut day_reservation =
            self.reserve(&services.days, &today, &mut estimate, &mut permit).await?;
        let permit = self.admit(endpoint, permit).await;

        let reserves = self.reserves(&today);
        self.bill = None;
        day_reservation.charged = self.reservation(&today, &estimate).amount();
        let can_grow = reserves && endpoint.max_output(input, self.cap_raises + 1) > wanted;
        let capped = reserves.then(|| endpoint.capped(estimate.output));
        let endpoint = capped.as_ref().unwrap_or(endpoint);
        let mut result = services.models.complete(permit, endpoint, epoch, history, on_text).await;
        let tokens = match &mut result {
            Ok(reply) if reserves && reply.lost_usage => {
                reply.tokens = estimate.in_full().tokens;
                reply.tokens
            }
            Ok(reply) => {
                self.longest_reply = self.longest_reply.max(reply.tokens.output);
                reply.tokens = Price::apply(price, reply.tokens);
                reply.tokens
            }
            Err(failure) => match failure.spent() {
                Some(_) if reserves && failure.is_unfinished() => estimate.in_full().tokens,
                Some(tokens) => Price::apply(price, tokens),
                None => Tokens::default(),
            },
        };
        day_reservation.charged = Amount::of(tokens);
        self.bill = Some(Charge { day: estimate.day, model: estimate.model, tokens });
        match result {
            // The next attempt will find the budget spent, and report that as the real cause.
            Ok(reply) if reply.reached_cap && reply.flaw.is_some() && estimate.output < wanted => {
                Err(StepReport::Capped(
                    Some(reply.message.text).filter(|text| !text.trim().is_empty()),
                ))
            }
            Ok(reply) if reply.reached_cap && can_grow && estimate.output == wanted => {
                self.cap_raises += 1;
                let error = format!("the reply was cut at {wanted} tokens; asking again with more");
                Err(StepReport::Retrying { attempt: self.cap_raises, wait_seconds: 0.0, error })
            }
            result => Ok(result),
        }
    }

    fn reserves(&self, today: &Today) -> bool {
        self.budget.limits_requests() || today.budget.limits_requests()
    }

    /// Without a budget only the input is reserved, so that a request that is cut off still counts.
    fn reservation(&self, today: &Today, estimate: &CostEstimate) -> CostEstimate {
        match self.reserves(today) {
            true => estimate.clone(),
            false => CostEstimate { output: 0, reasoning: 0, ..estimate.clone() },
        }
    }

    /// Reserves against the daily budget and the tree's, and caps the estimate to both. A request
    /// that must wait releases its permit and daily reservation, so that it blocks nobody.
    async fn reserve<'a>(
        &mut self,
        days: &'a DailyBudgets,
        today: &Today,
        estimate: &mut CostEstimate,
        permit: &mut Option<Permit>,
    ) -> Result<DayReservation<'a>, StepReport> {
        let day_reservation =
            days.reserve(estimate, today, self.urgent, &mut || *permit = None).await;
        let mut day_reservation = Some(day_reservation.map_err(StepReport::Blocked)?);
        // Until the request is sent, giving it up costs nothing.
        self.bill = Some(Charge::default());
        let mut waiting = || (*permit, day_reservation) = (None, None);
        let granted = self.link.reserve(self.reservation(today, estimate), &mut waiting).await;
        let output = granted.ok_or(StepReport::Yielded)?;
        if self.reserves(today) {
            estimate.output = output;
        }
        match day_reservation {
            Some(day_reservation) => Ok(day_reservation),
            None => days
                .reserve(estimate, today, self.urgent, &mut || ())
                .await
                .map_err(StepReport::Blocked),
        }
    }

    /// Takes a descriptor and a permit that is still valid. No descriptor is held while waiting in
    /// the rate limiter, since the requests that it has admitted may need one.
    async fn admit(&mut self, endpoint: &Endpoint, mut permit: Option<Permit>) -> Permit {
        loop {
            let admitted = match permit.take() {
                Some(permit) => permit,
                None => self.services.models.admit(endpoint, self.urgent).await,
            };
            let descriptor = descriptors::for_model_call().await;
            if !admitted.is_stale() {
                self.descriptor = descriptor;
                return admitted;
            }
        }
    }
}
