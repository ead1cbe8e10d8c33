//! Gives a program the variables that its front end needs, and no others of pagelab's.

use std::ffi::CString;

use pagelab_frontend::{
    FrontEnd, IMAGE_VARIABLE, PLAN_VARIABLE, PRELOAD_VARIABLE, TUNABLES_VARIABLE, preload_entries,
};
use pagelab_inject_protocol::request::Request;
use pagelab_pool::Plan;

/// Only glibc's dynamic linker can load the preload library; others complain or give up.
pub fn fit(request: &mut Request, plan: &Plan, front_end: FrontEnd) {
    let environment = &mut request.environment;
    let preloaded = take(environment, PRELOAD_VARIABLE).unwrap_or_default();
    let wanted = matches!(front_end, FrontEnd::Preload | FrontEnd::Both);
    let others = preload_entries(&preloaded).filter(|entry| *entry != plan.library);
    let libraries: Vec<_> = wanted.then_some(&plan.library[..]).into_iter().chain(others).collect();
    if !libraries.is_empty() {
        set(environment, PRELOAD_VARIABLE, &libraries.join(&b':'));
    }
    // A plan that is there already belongs to a pagelab within this one.
    let path = take(environment, PLAN_VARIABLE).unwrap_or_else(|| request.plan.as_bytes().into());
    set(environment, PLAN_VARIABLE, &path);
    if !plan.tunables.is_empty() {
        let own = take(environment, TUNABLES_VARIABLE).unwrap_or_default();
        let own = own.strip_suffix(&plan.tunables[..]).unwrap_or(&own);
        let separator: &[u8] = if own.is_empty() || own.ends_with(b":") { b"" } else { b":" };
        set(environment, TUNABLES_VARIABLE, &[own, separator, &plan.tunables].concat());
    }
    take(environment, IMAGE_VARIABLE);
    if plan.traced && matches!(front_end, FrontEnd::Inject | FrontEnd::Both) {
        set(environment, IMAGE_VARIABLE, &plan.image);
    }
}

fn take(environment: &mut Vec<CString>, name: &[u8]) -> Option<Vec<u8>> {
    let taken = environment.extract_if(.., |entry| entry.as_bytes().starts_with(name));
    taken.last().map(|entry| entry.as_bytes()[name.len()..].to_vec())
}

fn set(environment: &mut Vec<CString>, name: &[u8], value: &[u8]) {
    environment.extend(CString::new([name, value].concat()));
}
