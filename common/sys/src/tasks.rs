//! Starting tasks. Tokio compiles its task machinery anew for each type of future or closure, which
//! adds up to a megabyte of code, so these functions box the work first.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::runtime::Handle;
use tokio::task::{JoinError, JoinHandle};

type AnyResult = Box<dyn Any + Send>;

/// Runs a future as a task of its own.
pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    let future: Pin<Box<dyn Future<Output = T> + Send>> = Box::pin(future);
    tokio::spawn(future)
}

/// Runs `work` on a thread that may block. It runs to its end, even if nobody waits for it.
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> BlockingTask<T> {
    spawn_blocking_on(&Handle::current(), work)
}

pub fn spawn_blocking_on<T: Send + 'static>(
    runtime: &Handle,
    work: impl FnOnce() -> T + Send + 'static,
) -> BlockingTask<T> {
    BlockingTask(start(runtime, Box::new(move || Box::new(work()))), PhantomData)
}

fn start(runtime: &Handle, work: Box<dyn FnOnce() -> AnyResult + Send>) -> JoinHandle<AnyResult> {
    runtime.spawn_blocking(work)
}

/// Resolves to the result of blocking work, or to an error if it panicked.
pub struct BlockingTask<T>(JoinHandle<AnyResult>, PhantomData<fn() -> T>);

impl<T: 'static> Future for BlockingTask<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let result = Pin::new(&mut self.0).poll(context);
        result.map_ok(|result| *result.downcast().expect("the work returns this type"))
    }
}
