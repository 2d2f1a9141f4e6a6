//! The budgets of the config, as limits on the wire.

use hermes_proto::budget::Budget;

use super::{DayBudget, RunBudget};

impl From<&RunBudget> for Budget {
    fn from(&RunBudget { tokens, usd, seconds }: &RunBudget) -> Self {
        Self { tokens, usd, seconds }
    }
}

impl From<&DayBudget> for Budget {
    fn from(&DayBudget { tokens, usd }: &DayBudget) -> Self {
        Self { tokens, usd, seconds: None }
    }
}
