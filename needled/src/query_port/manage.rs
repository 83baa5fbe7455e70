//! The management of indexes and templates. Every route reaches the catalog, and so blocks.

use formats::ingest::{IndexConfig, Template};
use http::{Method, StatusCode};
use lake::engine::{self, Lake, Tenant};

use super::{Call, QueryError, QueryPort, Response, blocking, json};

pub async fn indexes(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    manage(port, call, |lake, tenant, call| {
        if call.head.method == Method::GET {
            return Ok(json(StatusCode::OK, &lake.indexes(tenant)?));
        }
        let config = IndexConfig::parse(&call.body)?;
        lake.create_index(tenant, config.clone())?;
        Ok(json(StatusCode::CREATED, &config))
    })
    .await
}

pub async fn index(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    manage(port, call, |lake, tenant, call| {
        let id = &call.param("id");
        match call.head.method {
            Method::PUT => {
                let config = IndexConfig::parse_update(&call.body)?;
                lake.view(tenant, id)?.config().check_update(&config)?;
                lake.update_index(tenant, config.clone())?;
                Ok(json(StatusCode::OK, &config))
            }
            Method::DELETE => lake.drop_index(tenant, id).map(no_content),
            _ => Ok(json(StatusCode::OK, lake.view(tenant, id)?.config())),
        }
    })
    .await
}

pub async fn status(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    manage(port, call, |lake, tenant, call| Ok(json(StatusCode::OK, &lake.view(tenant, &call.param("id"))?.status())))
        .await
}

pub async fn templates(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    manage(port, call, |lake, tenant, _| Ok(json(StatusCode::OK, &lake.templates(tenant)?))).await
}

pub async fn template(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    manage(port, call, |lake, tenant, call| {
        let id = &call.param("id");
        if call.head.method == Method::DELETE {
            return lake.delete_template(tenant, id).map(no_content);
        }
        let template = Template::parse(id, &call.body)?;
        lake.put_template(tenant, &template)?;
        Ok(json(StatusCode::OK, &template))
    })
    .await
}

async fn manage(
    port: &QueryPort,
    call: Call,
    answer: fn(&Lake, &Tenant, &Call) -> engine::Result<Response>,
) -> Result<Response, QueryError> {
    let lake = port.lake.clone();
    blocking(move || answer(&lake, &call.caller.tenant, &call)).await
}

fn no_content((): ()) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}
