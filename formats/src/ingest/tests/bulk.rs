use super::*;

fn statuses(reply: &Json) -> Vec<String> {
    let items = reply["items"].as_array().unwrap().iter().flat_map(|item| item.as_object().unwrap());
    items
        .map(|(verb, item)| format!("{verb} {} {}", item["status"], item["error"]["type"].as_str().unwrap_or("ok")))
        .collect()
}

#[test]
fn g1_every_action_gets_an_item_in_order() {
    let body = r#"{"create":{"_id":"a\"1","routing":{"x":[1]}}}
        {"n":1}
        {"create":{}}
        {"n":
        {"create":{"_index":"logs","_id":7}}
        {"n":3}
        {"delete":{"_id":"a1"}}
        {"update":{"_id":"a1"}}
        {"doc":{"n":4}}
        {"index":{"_index":"absent"}}
        {"n":5}
        {"index":{"_index":null}}
        {"n":6}"#;
    let (rows, reply) = bulk(&mapping("n:long", "dynamic"), body).unwrap();
    let expected = [
        "create 201 ok",
        "create 400 mapper_parsing_exception",
        "create 201 ok",
        "delete 400 unsupported_operation_exception",
        "update 400 unsupported_operation_exception",
        "index 404 index_not_found_exception",
        "index 201 ok",
    ];
    assert_eq!(statuses(&reply), expected);
    assert_eq!(rows.iter().map(|row| row["n"].as_i64().unwrap()).collect::<Vec<_>>(), [1, 3, 6]);
    assert!(reply.to_string().starts_with(r#"{"took":3,"errors":true,"items":["#));
    assert_eq!(
        reply["items"][0]["create"],
        json!({"_index": "logs", "_id": "a\"1", "status": 201, "result": "created"})
    );
    assert_eq!(reply["items"][2]["create"]["_id"], "7");
    assert!(reply["items"][1]["create"]["error"]["reason"].as_str().unwrap().contains("expected a value at byte 6"));

    let (_, reply) = bulk(&mapping("", "dynamic"), "{\"index\":{}}\n{}\n".repeat(2)).unwrap();
    assert_eq!((&reply["errors"], statuses(&reply).len()), (&json!(false), 2));
    assert_ne!(reply["items"][0]["index"]["_id"], reply["items"][1]["index"]["_id"]);
}

#[test]
fn each_index_is_named_once_and_only_if_it_is_written_to() {
    let body =
        ["a", "b", "\\u0061", "b"].map(|index| format!("{{\"index\":{{\"_index\":\"{index}\"}}}}\n{{}}\n")).concat();
    let body = body + "{\"delete\":{\"_index\":\"c\"}}\n{\"index\":{}}\n{}";
    let request = Request::split(body.as_bytes(), None, &batching()).unwrap();
    assert_eq!(request.indexes(), [Some("a"), Some("b"), None, None]);
}

#[test]
fn an_action_after_a_blank_document_is_not_stored_as_a_row() {
    let body = "{\"index\":{}}\n\n{\"index\":{}}\n\n";
    let refusal = Request::split(body.as_bytes(), Some("logs"), &batching()).err().unwrap();
    assert!(refusal.to_string().contains("line 1: a blank line and another action"), "{refusal}");
}

#[test]
fn crlf_a_bom_blank_lines_and_no_final_newline_give_the_same_rows() {
    let events = prepared(&IndexConfig::events("events"));
    let body = "{\"index\":{}}\n{\"n\":1}\n{\"create\":{}}\n{\"n\":2}\n";
    let variants = [
        body.replace('\n', "\r\n"),
        format!("\u{feff}{body}"),
        body.replace("{\"create", "\u{feff}{\"create"),
        format!("\n{}", body.replace('\n', " \n\t\r\n\n")),
        body.trim_end().to_owned(),
    ];
    variants.iter().for_each(|variant| assert_eq!(bulk(&events, variant), bulk(&events, body), "{variant:?}"));
}

#[test]
fn a_malformed_action_refuses_the_request_and_names_its_line() {
    let mapping = mapping("", "dynamic");
    let long_id = json!({"index": {"_id": "a".repeat(513)}}).to_string();
    let actions = r#"nonsense {} [] {"upsert":{}} {"index":1} {"index":{},"create":{}} {"index":{}}x {"index":{"_id":[]}} {"n":1}"#;
    for action in actions.split(' ').chain([long_id.as_str()]) {
        let error = bulk(&mapping, format!("{{\"index\":{{}}}}\n{{}}\n\n{action}\n{{}}\n")).unwrap_err();
        assert!(error.to_string().starts_with("line 4: not an action"), "{action}: {error}");
    }
    for (body, complaint) in [
        ("{\"index\":{}}\r{}\r", "CR alone"),
        (r#"{"index":{}}{"n":1}"#, "--data-binary"),
        ("{\"n\":1}\n{\"n\":2}\n", "after a line such as"),
        ("", "empty"),
        ("\u{feff} \r\n", "empty"),
        ("{\"index\":{}}\n\n", "line 1: no document"),
    ] {
        assert!(bulk(&mapping, body).unwrap_err().to_string().contains(complaint), "{body:?}");
    }
}

#[test]
fn f21_a_small_body_cannot_stand_for_unbounded_rows_or_replies() {
    let small = Batching { max_bytes: 1 << 20, ..batching() };
    let wide = mapping(&(1..256).map(|n| format!("f{n}:long ")).collect::<String>(), "dynamic");
    let read = |body: String| {
        let request = Request::split(body.as_bytes(), Some("logs"), &small)?;
        request.read(&vec![Ok(&wide); request.indexes().len()], 0, &small).map(drop)
    };
    assert_eq!(read("{\"index\":{}}\n{}\n".repeat(400)), Ok(()));
    let many_indexes = (0..100).map(|n| format!("{{\"index\":{{\"_index\":\"{n}\"}}}}\n{{}}\n")).collect();
    for body in ["{\"index\":{}}\n{}\n".repeat(600), "{\"index\":{}}\n?\n".repeat(8000), many_indexes] {
        assert_eq!(read(body), Err(RequestError::TooLarge(1 << 20)));
    }
    let deep = format!("{{\"index\":{{}}}}\n{}\n{{\"index\":{{}}}}\n{{}}", r#"{"a":"#.repeat(100_000));
    assert_eq!(statuses(&bulk(&wide, deep).unwrap().1), ["index 400 mapper_parsing_exception", "index 201 ok"]);
}

/// Each action's verb, if the body is well formed.
fn plain_verbs(body: &[u8]) -> Option<Vec<String>> {
    let mut lines = body.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let mut verbs = Vec::new();
    while let Some(line) = lines.next() {
        let action: Map<_, _> = serde_json::from_slice(line).ok()?;
        let (verb, details) = action.iter().next().filter(|_| action.len() == 1)?;
        let is_name = |name: &Json| name.is_null() || name.is_string() || name.is_number();
        let known = ["index", "create", "update", "delete"].contains(&verb.as_str());
        (known && details.is_object() && is_name(&details["_id"]) && is_name(&details["_index"])).then_some(())?;
        if verb != "delete" {
            lines.next()?;
        }
        verbs.push(verb.clone());
    }
    (!verbs.is_empty()).then_some(verbs)
}

#[test]
fn a_damaged_body_is_split_as_a_plain_reader_splits_it() {
    let mapping = mapping("n:long", "dynamic");
    let body = "{\"index\":{}}\n{\"n\":1}\n{\"index\":{}}\n{\"n\":2,\"m\":\"text\"}\n{\"delete\":{\"_id\":\"first\"}}\n\
        {\"create\":{\"_index\":\"logs\",\"_id\":\"second\"}}\n{\"at\":\"2026-01-01T00:00:00Z\"}\n{\"update\":{}}\n{\"doc\":{}}\n";
    let mut rng = StdRng::seed_from_u64(1);
    let mut accepted = 0;
    for _ in 0..10_000 {
        let damaged = mutated(&mut rng, body.as_bytes());
        let verbs = bulk(&mapping, &damaged).ok().map(|(rows, reply)| {
            let statuses = statuses(&reply);
            assert_eq!(statuses.iter().filter(|status| status.ends_with("201 ok")).count(), rows.len());
            assert_eq!(reply["errors"], statuses.len() > rows.len());
            statuses.iter().map(|status| status.split_once(' ').unwrap().0.to_owned()).collect()
        });
        assert_eq!(verbs, plain_verbs(&damaged), "{}", damaged.escape_ascii());
        accepted += usize::from(verbs.is_some());
    }
    assert!(accepted > 1000, "{accepted}");
}
