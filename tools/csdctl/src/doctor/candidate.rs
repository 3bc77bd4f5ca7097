// SPDX-License-Identifier: MIT OR Apache-2.0
//! A controller with a compute namespace, and what the driver says of it and of each subject.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use nvme_csd::device::{Device, Info, Staging, passthrough};
use nvme_csd::job;
use nvme_csd_programs::{DEFLATE, DEFLATE_CHECK, INFLATE};

use super::pci::Chain;
use super::subject::Subject;
use crate::list::{describe, size};
use crate::sysfs::Controller;

/// The number of PCIe hops, or why there is no peer-to-peer path.
pub type Route = Result<u32, Staging>;

pub struct Candidate {
    pub controller: Controller,
    /// The module's node for it, or the one for passthrough if a job would take that.
    pub node: PathBuf,
    pub chain: Chain,
    pub answers: io::Result<Answers>,
}

pub struct Answers {
    pub info: Info,
    /// Those of gzip's programs that it lacks.
    pub missing: Vec<&'static str>,
    /// Down to the function whose CMB it borrows, if it does.
    pub lender: Option<Chain>,
    /// One for each subject; `None` if it could not be asked about.
    pub routes: Vec<Option<Route>>,
}

impl Answers {
    /// Whether every subject goes peer-to-peer, as a device's own namespaces do even with no CMB.
    pub fn reaches_all(&self) -> bool {
        let is_p2p = |route: &Option<Route>| matches!(route, Some(Ok(_)));
        !self.routes.is_empty() && self.routes.iter().all(is_p2p)
    }
}

impl Candidate {
    pub fn all(subjects: &[Subject]) -> Vec<Self> {
        let (found, offered) = (passthrough::discover(), passthrough::nodes());
        let examine = |controller: Controller| {
            let generic = found
                .iter()
                .find(|it| Controller::numbered(it.number).0 == controller.0);
            let generic = generic
                .map(|it| it.node().to_owned())
                .filter(|node| offered.contains(node));
            let node = generic.unwrap_or_else(|| controller.node());
            Self {
                chain: Chain::above(&controller.0),
                answers: ask(&node, subjects),
                node,
                controller,
            }
        };
        let controllers = Controller::all().into_iter();
        let controllers = controllers.filter(Controller::is_computational);
        controllers.map(examine).collect()
    }

    pub fn route(&self, subject: usize) -> Option<Route> {
        self.answers.as_ref().ok()?.routes[subject]
    }

    /// Takes note that the rehearsal staged these subjects. It would have chosen a device that
    /// promised to reach them all, so such a promise was false.
    pub fn overrule(&mut self, subjects: &[usize], why: Staging) {
        if let Ok(answers) = &mut self.answers
            && answers.reaches_all()
        {
            for &subject in subjects {
                answers.routes[subject] = Some(Err(why));
            }
        }
    }

    pub fn lender(&self) -> Option<&Chain> {
        self.answers.as_ref().ok()?.lender.as_ref()
    }

    pub fn label(&self) -> String {
        format!("{}, device", self.controller.name())
    }

    pub fn describe(&self) -> String {
        let target = self.controller.target();
        let state = match &self.answers {
            Ok(_) if target.is_some() => {
                format!(
                    "at {}, {}",
                    target.unwrap_or_default(),
                    self.controller.state()
                )
            }
            Ok(Answers { info, .. }) if info.cmb_bytes == 0 => match &info.lender {
                Some(lender) => format!("no usable CMB, so it borrows that of {lender}"),
                None => "no usable CMB".into(),
            },
            Ok(Answers { info, .. }) => format!("{} of CMB for staging", size(info.cmb_bytes)),
            Err(cause) => format!("cannot open: {cause}"),
        };
        let (name, node) = (self.controller.name(), self.node.display());
        match passthrough::is_node(&self.node) {
            true => format!("{name}, {node} by passthrough: {state}"),
            false => format!("{name}, {node}: {state}"),
        }
    }

    pub fn describe_route(&self, subject: usize) -> Option<String> {
        let name = self.controller.name();
        Some(match self.route(subject)? {
            Ok(hops) => format!("{name}: peer-to-peer, {hops} hops"),
            Err(why) => format!("{name}: through host memory, as {why}"),
        })
    }
}

fn ask(node: &Path, subjects: &[Subject]) -> io::Result<Answers> {
    let (info, offered, _) = describe(node)?;
    let module = (!passthrough::is_node(node))
        .then(|| Device::open(node))
        .transpose()?;
    let needed = [&DEFLATE, &DEFLATE_CHECK, &INFLATE].into_iter();
    let missing = needed.filter(|program| !offered.contains(&program.id));
    let route = |subject: &Subject| {
        let file = subject.file.as_ref()?;
        let Some(device) = &module else {
            return job::forecast_route(node, file.as_fd());
        };
        // An older module proves nothing, and refuses the call.
        let disproof = device.prove_file(file).ok().flatten();
        let file = device.add_file(file).ok()?;
        Some(disproof.or(file.staging()).map_or(Ok(file.distance()), Err))
    };
    let chain = |address| Chain::above(&Path::new("/sys/bus/pci/devices").join(address));
    Ok(Answers {
        lender: info.lender.as_ref().map(chain),
        info,
        missing: missing.map(|program| program.name).collect(),
        routes: subjects.iter().map(route).collect(),
    })
}
