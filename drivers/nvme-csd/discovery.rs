// SPDX-License-Identifier: GPL-2.0

//! Binds each controller that has a compute namespace and memory for it, and unbinds it again.
//!
//! Without the module, a process can use local memory by passthrough. It opens the memory
//! namespace's generic device first, and goes on only if the module is then not loaded. The module
//! binds a controller only once nobody has that device open. So whichever comes second sees the other.

use crate::{
    chain::devices,
    controller::{
        namespaces::{identify, Namespaces, Unusable},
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
    str::{BStr, CString},
    sync::{
        atomic::{AtomicFlag, Full, Release},
        Arc, ArcBorrow, Mutex,
    },
    time::{delay::fsleep, Delta, Instant, Monotonic},
    workqueue::{Work, WorkItem},
};

/// The pause before a scan is repeated, for a controller that is resetting, draining or in use.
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
    /// Whether the next run of `scan` has more to do than to look at [`Progress::in_use`].
    is_due: AtomicFlag,
    #[pin]
    scan: Work<Self>,
}

#[derive(Default)]
struct Progress {
    nodes: KVec<Node<Session>>,
    /// The memory namespaces that a process has open. Their controllers get no command meanwhile.
    in_use: KVec<Arc<Namespace>>,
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
            is_due: AtomicFlag::new(false),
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
        let mut progress = this.progress.lock();
        let is_due = this.is_due.xchg(false, Full);
        let was_released = this.forget_released(&mut progress.in_use);
        let settled = !(is_due || was_released) || this.scan(&mut progress);
        let is_waiting = !progress.in_use.is_empty();
        drop(progress);
        if !settled {
            this.is_due.store(true, Release);
        }
        if !settled || is_waiting {
            // Not delayed work, whose timer unloading would not wait for.
            fsleep(RETRY_PAUSE);
            SCAN.enqueue(this);
        }
    }
}

impl Registry {
    fn request_scan(this: ArcBorrow<'_, Self>) {
        this.is_due.store(true, Release);
        SCAN.enqueue(Arc::from(this));
    }

    /// Drops the namespaces that have been closed or removed, and says whether there were any.
    fn forget_released(&self, in_use: &mut KVec<Arc<Namespace>>) -> bool {
        let before = in_use.len();
        in_use.retain(|memory| {
            let is_present = self.present.lock().has(memory.disk());
            is_present && memory.is_open() == Ok(true)
        });
        in_use.len() < before
    }

    /// Gives false if something has to be tried again.
    fn scan(&self, progress: &mut Progress) -> bool {
        let Progress { nodes, in_use, .. } = progress;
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
            let mut bound = nodes.iter().map(|node| &node.device().namespaces.compute);
            if bound.any(|compute| compute.shares_controller(first))
                || in_use.iter().any(|memory| memory.shares_controller(first))
            {
                continue;
            }
            if first.is_recovering() {
                unfinished = true;
                continue;
            }
            let start = Instant::<Monotonic>::now();
            let outcome = self.bind(namespaces, nodes, in_use);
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
    fn bind(
        &self,
        candidates: &[Arc<Namespace>],
        nodes: &mut KVec<Node<Session>>,
        in_use: &mut KVec<Arc<Namespace>>,
    ) -> Outcome {
        let [computes, memories] = by_command_set(candidates)?;
        let ([compute, ..], [_, ..]) = (computes.as_slice(), memories.as_slice()) else {
            return Ok(());
        };
        if let Some(memory) = first_open(&memories)? {
            in_use.push(memory.clone(), GFP_KERNEL)?;
            pr_info!(
                "nvme{}: waiting until no process has the /dev/ng node of memory namespace {} open\n",
                memory.controller(),
                memory.nsid()
            );
            return Ok(());
        }
        let identity = Identity::parse(&identify(compute, Cns::Controller, 0, Csi::NVM)?);
        let Some(namespaces) = find_pair(&computes, &memories, &identity)? else {
            return Ok(());
        };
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

        let part = &controller.namespaces.part;
        let (size, unit) = match part.end - part.start {
            bytes if bytes < 1 << 20 => (bytes >> 10, "KiB"),
            bytes => (bytes >> 20, "MiB"),
        };
        pr_info!(
            "nvme{number}: {} programs, {size} {unit} of local memory, {} KiB of CMB\n",
            controller.latest_epoch().programs.len(),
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

/// The compute namespaces among these, and the memory namespaces.
fn by_command_set(candidates: &[Arc<Namespace>]) -> Outcome<[KVec<Arc<Namespace>>; 2]> {
    let (mut computes, mut memories) = (KVec::new(), KVec::new());
    for namespace in candidates {
        let descriptors = identify(
            namespace,
            Cns::NamespaceDescriptors,
            namespace.nsid(),
            Csi::NVM,
        );
        match descriptors.map(|descriptors| command_set(&descriptors)) {
            Ok(Csi::COMPUTE) => computes.push(namespace.clone(), GFP_KERNEL)?,
            Ok(Csi::MEMORY) => memories.push(namespace.clone(), GFP_KERNEL)?,
            // Controllers before NVMe 1.3 have no descriptors.
            Ok(_) | Err(Failure::Device(_)) => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok([computes, memories])
}

fn first_open(namespaces: &[Arc<Namespace>]) -> Outcome<Option<&Arc<Namespace>>> {
    for namespace in namespaces {
        match namespace.is_open() {
            Ok(false) => {}
            Err(error) if error == ENODEV => return Err(Failure::Gone),
            answer => return Ok(answer.map(|_| Some(namespace))?),
        }
    }
    Ok(None)
}

/// The first compute namespace that can use a memory namespace, and the first of those.
fn find_pair(
    computes: &[Arc<Namespace>],
    memories: &[Arc<Namespace>],
    identity: &Identity,
) -> Outcome<Option<Namespaces>> {
    let mut shared = None;
    for compute in computes {
        for memory in memories {
            match Namespaces::probe(compute, memory, identity)? {
                Ok(namespaces) => return Ok(Some(namespaces)),
                Err(Unusable::Shared) => shared = shared.or(Some(memory)),
                Err(Unusable::Unreachable) => {}
            }
        }
    }
    if let Some(memory) = shared {
        pr_err!(
            "nvme{}: refused: memory namespace {} may be shared with another host. \
             Say which part is this host's with shared_memory={}:OFFSET:LENGTH\n",
            memory.controller(),
            memory.nsid(),
            BStr::from_bytes(identity.serial_text())
        );
    }
    Ok(None)
}
