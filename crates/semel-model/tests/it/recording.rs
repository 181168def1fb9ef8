use std::sync::atomic::{AtomicU32, Ordering};

use semel_model::{Message, Mock, Model, Recording, RecordingError, Reply, Request};

async fn ask(recording: &Recording, model: &Model, text: &str) -> Result<String, RecordingError> {
    Ok(recording
        .ask(model, &Request { messages: &[Message::user(text)], ..Request::default() })
        .await?
        .text)
}

#[tokio::test]
async fn replies_replay_in_any_order_and_asking_twice_gets_two() {
    let count = AtomicU32::new(0);
    let mock = Mock::new(move |_| Reply::text(count.fetch_add(1, Ordering::Relaxed).to_string()));
    let (model, folder) = (Model::mock(&mock), tempfile::tempdir().unwrap());
    let first = Recording::new(&folder);
    for (text, reply) in [("a", "0"), ("a", "1"), ("b", "2")] {
        assert_eq!(ask(&first, &model, text).await.unwrap(), reply);
    }
    let again = Recording::offline(&folder);
    for (text, reply) in [("b", "2"), ("a", "0"), ("a", "1")] {
        assert_eq!(ask(&again, &model, text).await.unwrap(), reply);
    }
    assert!(matches!(ask(&again, &model, "a").await, Err(RecordingError::Missing(_))));
    assert_eq!(mock.calls(), 3);
}

#[tokio::test]
async fn a_request_keeps_its_digest_and_a_newer_file_is_refused() {
    let (model, folder) =
        (Model::mock(&Mock::script([Reply::text("hi")])), tempfile::tempdir().unwrap());
    ask(&Recording::new(&folder), &model, "a").await.unwrap();
    let file = folder.path().read_dir().unwrap().next().unwrap().unwrap();
    // If this changes, every stored reply is paid for again.
    insta::assert_snapshot!(file.file_name().display(), @"d2fbb153ea06bd6a14483a26ff818d1c-0.reply");
    std::fs::write(file.path(), "semel-reply 2\n{}").unwrap();
    assert!(matches!(
        ask(&Recording::new(&folder), &model, "a").await,
        Err(RecordingError::Format(_))
    ));
}
