//! Starting commands a few at a time. Of a hundred that start together each would end with the last,
//! and their agents would then keep in step, with the cores idle while all wait for the model.

use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

const FOR_EACH_CORE: usize = 6;
/// A command that takes longer runs on, and lets the next one start.
const LONGEST_LEAD: Duration = Duration::from_millis(25);

static LEADS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(FOR_EACH_CORE * std::thread::available_parallelism().map_or(1, usize::from))
});

/// A command's place among those that are starting. The default holds none.
#[derive(Default)]
pub struct Lead(Option<SemaphorePermit<'static>>);

impl Lead {
    /// In the order of the calls.
    pub async fn take() -> Self {
        Self(LEADS.acquire().await.ok())
    }

    pub async fn run<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Some(_place) = self.0
            && let Ok(result) = tokio::time::timeout(LONGEST_LEAD, &mut work).await
        {
            return result;
        }
        work.await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn commands_that_wait_for_each_other_all_start() {
        let count = 3 * LEADS.available_permits();
        let all = Barrier::new(count);
        let commands = (0..count).map(|_| async { Lead::take().await.run(all.wait()).await });
        assert!(tokio::time::timeout(Duration::from_secs(60), join_all(commands)).await.is_ok());
    }
}
