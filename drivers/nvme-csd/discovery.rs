// SPDX-License-Identifier: GPL-2.0

//! Binds each controller that has a compute namespace and memory for it, and unbinds it again.

use crate::{
    chain::devices,
    controller::{
        namespaces::{identify, Namespaces},
        Controller,
    },
    failure::{Failure, Outcome},
    file::drives,
    ioctl::Session,
    nvme::{
        command::{Cns, Csi},
        identify::{command_set, Identity},
    },
    sys::{
        namespace::{DiskId, Namespace},
        node::Node,
        watch::{Observer, Watch},
        workers::SCAN,
    },
};
use kernel::{
    impl_has_work, new_mutex, new_work,
    prelude::*,
    str::CString,
    sync::{Arc, ArcBorrow, Mutex},
    time::{delay::fsleep, Delta, Instant, Monotonic},
    workqueue::{Work, WorkItem},
};

/// The pause before a scan is repeated, for a controller that is resetting or still draining.
const RETRY_PAUSE: Delta = Delta::from_millis(250);
/// How long failed attempts to bind may take in all. A controller that stalls on a command is reset
/// at every attempt. The wait for one that is away does not count: the inbox driver bounds that.
const PATIENCE_MS: i64 = 60_000;

/// Dropping this reports every namespace as removed, and the scan that follows unbinds them.
pub(crate) struct Discovery {
    _watch: Watch<Registry>,
}

/// Lock order: `progress`, then `present`.
#[pin_data]
pub(crate) struct Registry {
    /// Taken under the block class's lock, so never held across a command.
    #[pin]
    present: Mutex<Present>,
    /// Only the scan takes this.
    #[pin]
    progress: Mutex<Progress>,
    #[pin]
    scan: Work<Self>,
}

#[derive(Default)]
struct Progress {
    nodes: KVec<Node<Session>>,
    /// The time spent so far on attempts to bind that failed with a transient error.
    wasted_ms: i64,
}

#[derive(Default)]
struct Present {
    /// By controller, and then by NSID.
    namespaces: KVec<Arc<Namespace>>,
    /// A controller stays after its node has gone, until its last command has ended.
    controllers: KVec<Arc<Controller>>,
}

impl_has_work! {
    impl HasWork<Self> for Registry { self.scan }
}

impl Discovery {
    /// The controllers that are ready have their nodes when this returns.
    pub(crate) fn start() -> Result<Self> {
        let registry = pin_init!(Registry {
            present <- new_mutex!(Present::default()),
            progress <- new_mutex!(Progress::default()),
            scan <- new_work!("Registry::scan"),
        });
        let watch = Watch::start(Arc::pin_init(registry, GFP_KERNEL)?)?;
        SCAN.flush();
        Ok(Self { _watch: watch })
    }
}

impl Observer for Registry {
    fn added(this: ArcBorrow<'_, Self>, namespace: Namespace) {
        let number = namespace.controller();
        let listed = if namespace.is_unused() {
            let listed = this.present.lock().add(namespace);
            listed.inspect(|()| Self::request_scan(this))
        } else {
            drives::add(namespace)
        };
        if listed.is_err() {
            pr_err!("nvme{number}: out of memory, so a namespace is ignored\n");
        }
    }

    fn removed(this: ArcBorrow<'_, Self>, disk: DiskId) {
        drives::remove(disk);
        let mut present = this.present.lock();
        if !present.has(disk) {
            return;
        }
        present
            .namespaces
            .retain(|namespace| namespace.disk() != disk);
        // At once, and not from the scan, which may be stuck on another controller.
        for controller in present
            .controllers
            .iter()
            .filter(|controller| controller.uses(disk))
        {
            controller.disconnect();
        }
        Self::request_scan(this);
    }
}

impl Present {
    fn add(&mut self, namespace: Namespace) -> Result {
        let key = |namespace: &Namespace| (namespace.controller(), namespace.nsid());
        let index = self
            .namespaces
            .partition_point(|other| key(other) < key(&namespace));
        self.namespaces.reserve(1, GFP_KERNEL)?;
        Ok(self
            .namespaces
            .insert_within_capacity(index, Arc::new(namespace, GFP_KERNEL)?)?)
    }

    fn take_drained(&mut self) -> Option<Arc<Controller>> {
        let index = self
            .controllers
            .iter()
            .position(|controller| controller.namespaces.is_drained())?;
        self.controllers.remove(index).ok()
    }

    fn has(&self, disk: DiskId) -> bool {
        self.namespaces
            .iter()
            .any(|namespace| namespace.disk() == disk)
    }
}

impl WorkItem for Registry {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let settled = this.scan(&mut this.progress.lock());
        if !settled {
            // Not delayed work, whose timer unloading would not wait for.
            fsleep(RETRY_PAUSE);
            Self::request_scan(this.as_arc_borrow());
        }
    }
}

impl Registry {
    fn request_scan(this: ArcBorrow<'_, Self>) {
        SCAN.enqueue(Arc::from(this));
    }

    /// Gives false if something has to be tried again.
    fn scan(&self, progress: &mut Progress) -> bool {
        let nodes = &mut progress.nodes;
        let mut unfinished = false;
        devices::prune();
        nodes.retain(|node| !node.device().is_gone());
        // Each is dropped outside the lock, as that can sleep long.
        core::iter::from_fn(|| self.present.lock().take_drained()).for_each(drop);

        let mut all = KVec::new();
        let present = self.present.lock();
        let settled = all
            .extend_from_slice(&present.namespaces, GFP_KERNEL)
            .is_ok()
            && !present
                .controllers
                .iter()
                .any(|controller| controller.is_gone());
        drop(present);

        for namespaces in all.chunk_by(|a, b| a.shares_controller(b)) {
            // A device needs two namespaces. If there is only one, the other may be added later.
            let [first, _, ..] = namespaces else { continue };
            if nodes
                .iter()
                .any(|node| node.device().namespaces.compute.shares_controller(first))
            {
                continue;
            }
            if first.is_recovering() {
                unfinished = true;
                continue;
            }
            let start = Instant::<Monotonic>::now();
            let outcome = self.bind(namespaces, nodes);
            let wasted_ms = progress.wasted_ms + start.elapsed().as_millis();
            match outcome {
                Ok(()) | Err(Failure::Gone) => {}
                Err(failure)
                    if (failure == Failure::Reset || failure == Failure::Host(ENOMEM))
                        && wasted_ms < PATIENCE_MS =>
                {
                    progress.wasted_ms = wasted_ms + RETRY_PAUSE.as_millis();
                    unfinished = true;
                }
                Err(Failure::Protocol(why)) => {
                    pr_err!("nvme{}: refused: {why}\n", first.controller())
                }
                Err(failure) => pr_err!("nvme{}: cannot bind: {failure:?}\n", first.controller()),
            }
        }
        if !unfinished {
            progress.wasted_ms = 0;
        }
        settled && !unfinished
    }

    /// Binds the controller that has these namespaces, if it is one of ours.
    fn bind(&self, candidates: &[Arc<Namespace>], nodes: &mut KVec<Node<Session>>) -> Outcome {
        let Some(namespaces) = find_pair(candidates)? else {
            return Ok(());
        };
        let identity = Identity::parse(&identify(
            &namespaces.compute,
            Cns::Controller,
            0,
            Csi::NVM,
        )?);
        // A second path to the same memory, or a controller that is still draining, uses the same
        // addresses. When that one is dropped, a scan comes back to this.
        if self.present.lock().controllers.iter().any(|other| {
            other.identity.subsystem == identity.subsystem
                && other.namespaces.memory.nsid() == namespaces.memory.nsid()
        }) {
            return Ok(());
        }

        let controller = Controller::attach(namespaces, identity)?;
        let number = controller.number();
        nodes.reserve(1, GFP_KERNEL)?;
        let name = CString::try_from_fmt(fmt!("nvme-csd{number}"))?;
        let published = Node::register(name, controller.clone())
            .map_err(Failure::from)
            .and_then(|node| {
                self.list(&controller)?;
                devices::add(&controller)?;
                Ok(nodes.push(node, GFP_KERNEL)?)
            });
        // The node may have been opened already.
        published.inspect_err(|_| controller.disconnect())?;

        pr_info!(
            "nvme{number}: {} programs, {} MiB of local memory, {} KiB of CMB\n",
            controller.latest_epoch().programs.len(),
            controller.namespaces.memory_limits.bytes >> 20,
            controller.cmb_pool().map_or(0, |pool| pool.bytes() >> 10)
        );
        Ok(())
    }

    /// Lists `controller`, so that a removal disconnects it. Fails if a namespace has gone already.
    fn list(&self, controller: &Arc<Controller>) -> Outcome {
        let mut present = self.present.lock();
        if !present.has(controller.namespaces.compute.disk())
            || !present.has(controller.namespaces.memory.disk())
        {
            return Err(Failure::Gone);
        }
        Ok(present.controllers.push(controller.clone(), GFP_KERNEL)?)
    }
}

/// The first compute namespace that can use a memory namespace, and the first of those.
fn find_pair(candidates: &[Arc<Namespace>]) -> Outcome<Option<Namespaces>> {
    let (mut computes, mut memories) = (KVec::new(), KVec::new());
    for namespace in candidates {
        let descriptors = identify(
            namespace,
            Cns::NamespaceDescriptors,
            namespace.nsid(),
            Csi::NVM,
        );
        match descriptors.map(|descriptors| command_set(&descriptors)) {
            Ok(Csi::COMPUTE) => computes.push(namespace, GFP_KERNEL)?,
            Ok(Csi::MEMORY) => memories.push(namespace, GFP_KERNEL)?,
            // Controllers before NVMe 1.3 have no descriptors.
            Ok(_) | Err(Failure::Device(_)) => {}
            Err(failure) => return Err(failure),
        }
    }
    for compute in &computes {
        for memory in &memories {
            if let Some(namespaces) = Namespaces::probe(compute, memory)? {
                return Ok(Some(namespaces));
            }
        }
    }
    Ok(None)
}
