//! The routes of delete tasks.

use http::{Method, StatusCode};
use lake::engine::DeleteRequest;
use percent_encoding::percent_decode_str;

use super::{Call, QueryError, QueryPort, Response, blocking, json};

pub async fn tasks(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    let (lake, tenant) = (port.lake.clone(), call.caller.tenant.clone());
    if call.head.method == Method::POST {
        let request = DeleteRequest::parse(&call.body)?;
        return Ok(json(StatusCode::CREATED, &blocking(move || lake.submit_delete(&tenant, request)).await?));
    }
    let index = call.head.uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("index_id="));
    let index = index.map(|index| percent_decode_str(index).decode_utf8_lossy().into_owned());
    Ok(json(StatusCode::OK, &blocking(move || lake.delete_tasks(&tenant, index.as_deref())).await?))
}

pub async fn task(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    let (lake, tenant) = (port.lake.clone(), call.caller.tenant.clone());
    let id = call.param("id");
    Ok(json(StatusCode::OK, &blocking(move || lake.delete_task(&tenant, &id)).await?))
}
