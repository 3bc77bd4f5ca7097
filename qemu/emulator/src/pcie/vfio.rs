// SPDX-License-Identifier: MIT OR Apache-2.0

//! Serves a function to QEMU over vfio-user.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD,
    VFIO_PCI_BAR0_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_ERR_IRQ_INDEX,
    VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_MMAP,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
    vfio_region_sparse_mmap_area,
};
use vfio_user::{
    DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion, SparseArea,
};

use super::config_space::CONFIG_LEN;
use super::{BAR0_LEN, CMB_BAR, Function, VECTORS};

/// Serves one client after another. Each finds the function as it is at power-on. Returns only if
/// the listener fails.
pub fn serve(function: Arc<Function>, listener: UnixListener) -> io::Error {
    let irqs = (0..VFIO_PCI_NUM_IRQS).map(|index| IrqInfo {
        index,
        flags: VFIO_IRQ_INFO_EVENTFD,
        count: match index {
            VFIO_PCI_MSIX_IRQ_INDEX => VECTORS.into(),
            VFIO_PCI_ERR_IRQ_INDEX => 1, // Never raised, but QEMU warns if there is none.
            _ => 0,
        },
    });
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(|index| region(&function, index));
    let server = Server::from_owned_fd(listener.into(), true, irqs.collect(), regions.collect());
    let mut backend = Backend(function);
    loop {
        // Any other error is a client that went away in the middle of a message.
        if let Err(vfio_user::Error::SocketAccept(error)) = server.run(&mut backend) {
            return error;
        }
        let Backend(function) = &backend;
        function.disconnect();
    }
}

fn region(function: &Function, index: u32) -> ServerRegion {
    let cmb = function.cmb.as_ref().filter(|_| index == CMB_BAR);
    let access = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
    let (size, flags) = match (index, cmb) {
        (VFIO_PCI_BAR0_REGION_INDEX, _) => (BAR0_LEN, access),
        (VFIO_PCI_CONFIG_REGION_INDEX, _) => (CONFIG_LEN as u64, access),
        (_, Some(cmb)) => (cmb.len(), access | VFIO_REGION_INFO_FLAG_MMAP),
        _ => (0, 0),
    };
    // The server passes a region's descriptor only along with a list of sparse areas.
    let area = vfio_region_sparse_mmap_area { offset: 0, size };
    ServerRegion {
        region_info: vfio_region_info {
            argsz: size_of::<vfio_region_info>() as u32,
            flags,
            index,
            size,
            ..vfio_region_info::default()
        },
        sparse_areas: cmb.map(|_| SparseArea { area }).into_iter().collect(),
        mmap_fd: cmb.map(|cmb| cmb.file().as_raw_fd()),
    }
}

struct Backend(Arc<Function>);

impl Backend {
    /// The CMB's file, if the access lies within that region.
    fn cmb(&self, region: u32, offset: u64, len: usize) -> io::Result<&File> {
        let end = offset.saturating_add(len as u64);
        match &self.0.cmb {
            Some(cmb) if region == CMB_BAR && end <= cmb.len() => Ok(cmb.file()),
            _ => Err(io::Error::other("the access is outside every region")),
        }
    }
}

impl ServerBackend for Backend {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        match region {
            VFIO_PCI_BAR0_REGION_INDEX => self.0.read_registers(offset, data),
            VFIO_PCI_CONFIG_REGION_INDEX => self.0.read_config(offset, data),
            _ => self
                .cmb(region, offset, data.len())?
                .read_exact_at(data, offset)?,
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        match region {
            VFIO_PCI_BAR0_REGION_INDEX => self.0.write_registers(offset, data),
            VFIO_PCI_CONFIG_REGION_INDEX => self.0.write_config(offset, data),
            _ => self
                .cmb(region, offset, data.len())?
                .write_all_at(data, offset)?,
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        let writable = flags.contains(DmaMapFlags::WRITE);
        match file {
            Some(file) => self.0.map_ram(address, &file, offset, size, writable),
            None => self.0.map_device(address, size, writable),
        }
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        if flags.contains(DmaUnmapFlags::UNMAP_ALL) {
            self.0.unmap(0, u64::MAX);
        } else {
            self.0.unmap(address, size);
        }
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.0.reset();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        events: Vec<File>,
    ) -> io::Result<()> {
        if index != VFIO_PCI_MSIX_IRQ_INDEX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return Ok(());
        }
        let interrupts = &self.0.interrupts;
        if count == 0 {
            interrupts.route(0, VECTORS.into(), Vec::new());
        } else if flags & VFIO_IRQ_SET_DATA_EVENTFD != 0 {
            interrupts.route(start as usize, count as usize, events);
        }
        Ok(())
    }
}
