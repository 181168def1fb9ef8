use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use semel_core::ToolError;
use semel_tools::{Endpoint, HttpTool};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use crate::{SECRET_VARIABLE, call};

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

async fn server() -> String {
    let (listener, url) = listen().await;
    let echo = async |headers: HeaderMap, body: String| {
        format!("{:?} {:?} {body}", headers["idempotency-key"], headers["x-token"])
    };
    let status = async |Path(status): Path<u16>| {
        (StatusCode::from_u16(status).unwrap(), [("location", "/200")], "why")
    };
    let app = axum::Router::new()
        .route("/echo", post(echo))
        .route("/big", post(async || "x".repeat(2000)))
        .route("/{status}", post(status));
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

#[tokio::test]
async fn it_posts_the_exact_arguments_with_the_intent_and_hides_the_credential() {
    let tool = HttpTool(
        Endpoint::new(&format!("{}/echo", server().await))
            .unwrap()
            .header_from_env("x-token", SECRET_VARIABLE)
            .unwrap(),
    );
    let echoed = call(&tool, r#"{"n":1.10}"#).await.unwrap().to_text();
    assert_eq!(echoed, r#""i1-00000000000000000000" "[secret]" {"n":1.10}"#);
}

#[tokio::test]
async fn only_a_refusal_is_a_failure() {
    let url = server().await;
    for (path, expected) in [
        ("200", "Ok"),
        ("400", "Err(Failed"),
        ("429", "Err(Busy"),
        ("307", "Err(InDoubt"),
        ("500", "Err(InDoubt"),
        ("big", "Err(TooLarge(2000"),
    ] {
        let result = call(&HttpTool(Endpoint::new(&format!("{url}/{path}")).unwrap()), "{}").await;
        assert!(format!("{result:?}").starts_with(expected), "{path} gave {result:?}");
    }
}

#[tokio::test]
async fn a_lost_connection_is_in_doubt_and_a_refused_one_is_unsent() {
    let (listener, url) = listen().await;
    let tool = HttpTool(Endpoint::new(&format!("{url}/hook?token=hunter2")).unwrap());
    let hang_up =
        async move { listener.accept().await.unwrap().0.read(&mut [0; 10]).await.unwrap() };
    assert!(
        matches!(tokio::join!(call(&tool, "{}"), hang_up).0, Err(ToolError::InDoubt(cause)) if !cause.contains("hunter2"))
    );

    // Bound and not listening, so that nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let tool = HttpTool(
        Endpoint::new(&format!("http://{}/hook?token=hunter2", socket.local_addr().unwrap()))
            .unwrap(),
    );
    assert!(
        matches!(call(&tool, "{}").await, Err(ToolError::Unsent(cause)) if !cause.contains("hunter2"))
    );
}
