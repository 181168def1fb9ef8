use std::path::Path;
use std::time::Duration;

use semel_core::ToolError;
use semel_tools::{CommandTool, Program, SetupError};

use crate::{SECRET_VARIABLE, call};

fn shell(script: &str) -> Program {
    Program::new(&["sh", "-c", script], Path::new("")).unwrap()
}

#[tokio::test]
async fn arguments_go_in_as_text_and_never_through_a_shell() {
    let arguments = r#"{"text":"$(exit 1); `exit 1`","n":1.10}"#;
    let cat = CommandTool(Program::new(&["cat"], Path::new("")).unwrap());
    assert_eq!(call(&cat, arguments).await.unwrap().as_str(), arguments);
}

#[tokio::test]
async fn the_environment_is_an_allow_list() {
    let script = format!("echo $SEMEL_INTENT_ID ${{{SECRET_VARIABLE}:-unset}}");
    let said = async |program| call(&CommandTool(program), "{}").await.unwrap().to_text();
    assert_eq!(said(shell(&script)).await, "i1-00000000000000000000 unset");
    assert!(said(shell(&script).pass(SECRET_VARIABLE)).await.ends_with(" semel-tools"));
    assert!(
        said(shell(&script).pass_secret(SECRET_VARIABLE).unwrap()).await.ends_with(" [secret]")
    );
}

#[tokio::test]
async fn each_way_of_ending_has_its_meaning() {
    let ended = async |script| {
        call(&CommandTool(shell(script)), &format!("\"{}\"", "x".repeat(1 << 20))).await
    };
    assert_eq!(
        ended("echo no >&2; exit 3").await,
        Err(ToolError::failed("the command exited with code 3: no"))
    );
    assert!(matches!(ended("kill -9 $$").await, Err(ToolError::InDoubt(_))));
    assert_eq!(ended("cat").await, Err(ToolError::TooLarge((1 << 20) + 3)));
    assert_eq!(ended("printf 'a\\377b\\n'").await.unwrap().to_text(), "a\u{fffd}b");
    assert!(matches!(Program::new(&["./absent"], Path::new("")), Err(SetupError::NoProgram(_))));
}

#[tokio::test]
async fn a_dropped_call_kills_the_children_too() {
    let folder = tempfile::tempdir().unwrap();
    let tool = CommandTool(
        Program::new(
            &[
                "sh",
                "-c",
                "(touch began; while [ ! -e go ]; do sleep 0.01; done; touch late) & wait",
            ],
            folder.path(),
        )
        .unwrap(),
    );
    let began = async {
        while !folder.path().join("began").exists() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        ended = call(&tool, "{}") => panic!("{ended:?}"),
        () = began => {}
    }
    std::fs::write(folder.path().join("go"), "").unwrap();
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert!(!folder.path().join("late").exists());
}
