//! An HTTP service that answers a POST only once its body is durable.
//!
//! ```sh
//! cargo run --example http_ingest -- queue 127.0.0.1:8080
//! curl --data 'hello' http://127.0.0.1:8080/orders
//! file-channel peek queue --format jsonl
//! ```
//!
//! Requests that arrive together share one sync, and none of them holds a thread meanwhile.

use std::convert::Infallible;
use std::error::Error as StdError;

use file_channel::{Bytes, Error, Event, FileChannel};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

const MAX_BODY: usize = 1 << 20;

#[tokio::main]
async fn main() -> Result<(), Box<dyn StdError>> {
    let mut args = std::env::args().skip(1);
    let dir = args.next().ok_or("usage: http_ingest DIR [ADDRESS]")?;
    let listener = TcpListener::bind(args.next().as_deref().unwrap_or("127.0.0.1:8080")).await?;
    let channel = FileChannel::open(dir)?;
    eprintln!("listening on http://{}", listener.local_addr()?);

    loop {
        let (socket, peer) = listener.accept().await?;
        let channel = channel.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| respond(&channel, request));
            let connection = http1::Builder::new().serve_connection(TokioIo::new(socket), service);
            if let Err(error) = connection.await {
                eprintln!("{peer}: {error}");
            }
        });
    }
}

async fn respond(
    channel: &FileChannel,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, text) = store(channel, request).await;
    let mut response = Response::new(Full::from(text + "\n"));
    *response.status_mut() = status;
    Ok(response)
}

async fn store(channel: &FileChannel, request: Request<Incoming>) -> (StatusCode, String) {
    if request.method() != Method::POST {
        return (StatusCode::METHOD_NOT_ALLOWED, "POST an event".to_owned());
    }
    let path = request.uri().path().to_owned();
    let body = match Limited::new(request.into_body(), MAX_BODY).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => {
            return (StatusCode::PAYLOAD_TOO_LARGE, format!("the limit is {MAX_BODY} bytes"));
        }
        Err(error) => return (StatusCode::BAD_REQUEST, error.to_string()),
    };
    match channel.put_async(Event::new(body).with_header("path", path)).await {
        Ok(receipt) => (StatusCode::CREATED, receipt.ids.start.to_string()),
        Err(error) if error.is_full() => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        Err(error @ Error::EventTooLarge { .. }) => {
            (StatusCode::PAYLOAD_TOO_LARGE, error.to_string())
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}
