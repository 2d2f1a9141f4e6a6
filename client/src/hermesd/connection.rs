//! One connection to the socket, with typed calls. It neither starts the daemon nor reconnects.

use std::io;
use std::time::Duration;

use hermes_home::Home;
use hermes_proto::error::{Error, Kind};
use hermes_proto::methods::{Method, Subscription};
use hermes_proto::transport::{self, MAX_MESSAGE};
use jsonrpsee::core::client::{
    self, Client, ClientBuilder, ClientT, ReceivedMessage, SubscriptionClientT, TransportReceiverT,
};
use jsonrpsee::core::traits::ToRpcParams;
use serde_json::Value;
use serde_json::value::RawValue;

/// Room for the method's name and the id around the parameters.
const ENVELOPE_BYTES: usize = 128;

/// A JSON-RPC client on the daemon's socket.
pub struct Connection(Client);

/// Why a call on a [`Connection`] gave no result.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Refused(Error),
    #[error("the daemon closed the connection")]
    Disconnected,
    #[error("the daemon does not answer")]
    TimedOut,
    #[error("cannot understand the daemon's answer ({0})")]
    BadResponse(serde_json::Error),
}

impl Connection {
    pub fn open(home: &Home) -> io::Result<Self> {
        let stream = hermes_home::socket::connect(home)?;
        stream.set_nonblocking(true)?;
        let (sender, receiver) = transport::client_halves(stream.try_into()?);
        let builder = ClientBuilder::new()
            .request_timeout(Duration::from_secs(120))
            .max_buffer_capacity_per_subscription(1 << 16);
        Ok(Self(builder.build_with_tokio(sender, YieldingReceiver { receiver, read: 0 })))
    }

    pub async fn call<M: Method>(&self, params: &M) -> Result<M::Result, CallError> {
        let result = self.send(M::NAME, Params::new(serde_json::to_value(params))?).await?;
        serde_json::from_str(result.get()).map_err(CallError::BadResponse)
    }

    pub async fn send(&self, method: &str, params: Params) -> Result<Box<RawValue>, CallError> {
        Ok(self.0.request(method, params).await?)
    }

    pub async fn call_with_timeout<M: Method>(
        &self,
        timeout: Duration,
        params: &M,
    ) -> Result<M::Result, CallError> {
        tokio::time::timeout(timeout, self.call(params)).await.unwrap_or(Err(CallError::TimedOut))
    }

    pub async fn subscribe<S: Subscription>(
        &self,
        params: &S,
    ) -> Result<client::Subscription<S::Event>, CallError> {
        let params = Params::new(serde_json::to_value(params))?;
        Ok(self.0.subscribe(S::NAME, params, S::UNSUBSCRIBE).await?)
    }

    pub async fn closed(&self) {
        self.0.on_disconnect().await;
    }
}

impl From<client::Error> for CallError {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Call(error) => Self::Refused(error.into()),
            client::Error::RequestTimeout => Self::TimedOut,
            client::Error::ParseError(error) => Self::BadResponse(error),
            _ => Self::Disconnected,
        }
    }
}

/// The parameters of a call, ready to be sent.
#[derive(Clone)]
pub struct Params(Box<RawValue>);

impl Params {
    pub fn new(params: serde_json::Result<Value>) -> Result<Self, CallError> {
        let invalid =
            |error| CallError::Refused(Error::invalid(format!("cannot send that: {error}")));
        let mut value = params.map_err(invalid)?;
        drop_nulls(&mut value);
        let raw = serde_json::value::to_raw_value(&value).map_err(invalid)?;
        // The daemon would refuse it with `id: null`, which ends jsonrpsee's client.
        if raw.get().len() + ENVELOPE_BYTES > MAX_MESSAGE {
            let message =
                "the request is over the limit of 16 MiB; name a file instead of sending it";
            return Err(CallError::Refused(Error::new(Kind::TooLarge, message)));
        }
        Ok(Self(raw))
    }
}

impl ToRpcParams for Params {
    fn to_rpc_params(self) -> serde_json::Result<Option<Box<RawValue>>> {
        Ok(Some(self.0))
    }
}

/// An older daemon refuses a parameter that it does not know, even a null one.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            // In the user's own JSON a null has a meaning, as in a schema's `"const": null`.
            let is_users = |name: &str| matches!(name, "output_schema" | "metadata" | "payload");
            let ours = fields.iter_mut().filter(|(name, _)| !is_users(name));
            ours.for_each(|(_, field)| drop_nulls(field));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// A receiver that yields now and then, so that the reader of events on the same thread keeps up.
/// jsonrpsee reads as fast as the daemon writes, and drops events that find its buffer full.
struct YieldingReceiver {
    receiver: transport::Receiver,
    read: u64,
}

impl TransportReceiverT for YieldingReceiver {
    type Error = io::Error;

    async fn receive(&mut self) -> io::Result<ReceivedMessage> {
        self.read += 1;
        if self.read.is_multiple_of(32) {
            tokio::task::yield_now().await;
        }
        self.receiver.receive().await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unset_parameters_are_left_out_and_a_schema_is_sent_as_written() {
        let schema = json!({"properties": {"error": {"const": null}}});
        let mut params = json!({"env": null, "tasks": [{"role": null, "output_schema": schema}]});
        drop_nulls(&mut params);
        assert_eq!(params, json!({"tasks": [{"output_schema": schema}]}));
    }
}
