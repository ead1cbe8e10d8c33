//! The files that pagelab exchanges with the launcher and the code inside the program.

use std::collections::HashMap;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;

use pagelab_inject_protocol::log::{self, PoolRow, WindowRow};
use pagelab_inject_protocol::{plan, request};
use pagelab_pool::{Backing, Frames, PageSize, Plan, Policy, PoolKind, Rule, Span, Window};
use pyo3::prelude::*;

use crate::errors::refusal;

/// `_Plan` in `_native.pyi`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct PlanFields {
    pools: HashMap<String, (u64, u64)>,
    windows: Vec<WindowFields>,
    rule: Option<RuleFields>,
    opt_out_of_thp: bool,
    strict: bool,
    traced: bool,
    custom_bases: bool,
    targets: Vec<OsString>,
    tunables: OsString,
    library: OsString,
    launcher: OsString,
    image: OsString,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct WindowFields {
    pool: String,
    addresses: (u64, u64),
    page_size: u64,
    backing: String,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct RuleFields {
    threshold: u64,
    most_pages: u64,
    page_size: u64,
    backing: String,
}

#[pyfunction]
pub fn encode_plan(fields: PlanFields) -> PyResult<Vec<u8>> {
    let targets: Vec<_> = fields.targets.into_iter().map(OsString::into_vec).collect();
    let mut plan = Plan {
        pools: Default::default(),
        windows: Default::default(),
        policy: Policy { opt_out_of_thp: fields.opt_out_of_thp, strict: fields.strict, rule: None },
        traced: fields.traced,
        custom_bases: fields.custom_bases,
        target: targets.join(&0),
        tunables: fields.tunables.into_vec(),
        library: fields.library.into_vec(),
        launcher: fields.launcher.into_vec(),
        image: fields.image.into_vec(),
    };
    if let Some(RuleFields { threshold, most_pages, page_size, backing }) = fields.rule {
        let frames = frames(page_size, &backing)?;
        plan.policy.rule = Some(Rule { threshold, most_pages, frames });
    }
    for (name, (start, end)) in fields.pools {
        plan.pools[pool_index(&name)?] = Span::new(start, end);
    }
    for (row, window) in fields.windows.into_iter().enumerate() {
        let span = Span::new(window.addresses.0, window.addresses.1);
        let frames = frames(window.page_size, &window.backing)?;
        plan.windows[pool_index(&window.pool)?].push(Window { span, frames, row });
    }
    Ok(plan::encode(&plan))
}

fn pool_index(name: &str) -> PyResult<usize> {
    let index = PoolKind::NAMES.iter().position(|known| *known == name);
    index.ok_or_else(|| refusal(format!("there is no pool {name}")))
}

fn frames(page_size: u64, backing: &str) -> PyResult<Frames> {
    let size = PageSize::from_bytes(page_size)
        .ok_or_else(|| refusal(format!("there are no pages of {page_size} bytes")))?;
    match backing {
        "thp" => Ok(Frames { size, backing: Backing::Thp }),
        "hugetlb" => Ok(Frames { size, backing: Backing::Hugetlb }),
        _ => Err(refusal(format!("there is no backing {backing}"))),
    }
}

#[pyfunction]
pub fn encode_request(
    plan: OsString,
    program: OsString,
    arguments: Vec<OsString>,
    environment: Vec<OsString>,
) -> PyResult<Vec<u8>> {
    let one = |text: OsString| CString::new(text.into_vec());
    let all = |texts: Vec<OsString>| texts.into_iter().map(one).collect::<Result<Vec<_>, _>>();
    let lists = [all(arguments)?, all(environment)?];
    let [arguments, environment] = lists.each_ref().map(|list| list.iter().map(CString::as_c_str));
    let mut bytes = Vec::new();
    request::write(&one(plan)?, &one(program)?, arguments, environment, |piece| {
        bytes.extend(piece);
        true
    });
    Ok(bytes)
}

pub fn add_log_format(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("LOG_SUFFIX", log::SUFFIX)?;
    module.add("LARGEST_LOG", log::LARGEST)?;
    module.add("POOL_NAMES", PoolKind::NAMES)?;
    module.add("POOL_COLUMNS", PoolRow::COLUMNS)?;
    module.add("WINDOW_COLUMNS", WindowRow::COLUMNS)
}
