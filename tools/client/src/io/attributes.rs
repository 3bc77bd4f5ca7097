// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a file has besides its data: an owner, a mode, times, ACLs and extended attributes.
//!
//! A copy gets as much of that as its user and its filesystem allow. What it cannot get never
//! leaves it open to someone whom the source kept out, unless its filesystem has no modes at all.

use std::ffi::{OsStr, OsString};
use std::fs::{File, FileTimes, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use nix::libc::{O_DIRECTORY, O_NOFOLLOW};
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, flistxattr_query, fremovexattr};
use rustix::fs::{fgetxattr_query, fsetxattr, getxattr, getxattr_query};
use rustix::io::Errno;

use crate::error::{Error, ErrorKind};
use crate::report::Loss;

const ACCESS_ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";
const NFS4_ACL: &str = "system.nfs4_acl";
/// Signatures of one inode, which would be wrong for any other, and XFS's second names for ACLs.
const NOT_COPIED: [&str; 4] = [
    "security.evm",
    "security.ima",
    "trusted.SGI_ACL_DEFAULT",
    "trusted.SGI_ACL_FILE",
];
/// How every user or group appears that has no ID in this user namespace.
const UNMAPPED: u32 = 65534;
/// Linux's limit for a value, and for a list of names.
const MAX_BYTES: usize = 64 << 10;

/// A POSIX ACL as the kernel gives it: a version, and then a tag, permissions and an ID for each entry.
#[derive(Clone, Debug)]
pub(crate) struct Acl(Vec<u8>);

impl Acl {
    const OWNER: u8 = 0x01;
    const NAMED_USER: u8 = 0x02;
    const GROUP: u8 = 0x04;
    const NAMED_GROUP: u8 = 0x08;
    const MASK: u8 = 0x10;
    const OTHER: u8 = 0x20;

    /// The permissions that all entries with this tag have, if there are any.
    fn shared_by(&self, tag: u8) -> Option<u32> {
        let entries = self.0.get(4..).unwrap_or_default().chunks_exact(8);
        let tagged = entries.filter(|entry| entry[0] == tag);
        tagged
            .map(|entry| u32::from(entry[2] & 7))
            .reduce(|a, b| a & b)
    }

    /// The widest mode that gives nobody more than it does.
    pub(super) fn as_mode(&self) -> u32 {
        let mask = self.shared_by(Self::MASK).unwrap_or(7);
        let named = |tag| self.shared_by(tag).map_or(7, |allowed| allowed & mask);
        let [owner, group, other] =
            [Self::OWNER, Self::GROUP, Self::OTHER].map(|tag| self.shared_by(tag).unwrap_or(0));
        // Without its entry, a named user counts as one of the group or as other.
        let group = group & mask & named(Self::NAMED_USER);
        let other = other & named(Self::NAMED_USER) & named(Self::NAMED_GROUP);
        owner << 6 | group << 3 | other
    }
}

/// The extended attributes of a source, ACLs included, and for each that could not be read the cause.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attributes(Vec<(OsString, Result<Vec<u8>, Errno>)>);

impl Attributes {
    pub(crate) fn of(file: &File) -> Self {
        let names = match flistxattr_query(file) {
            Ok(0) | Err(Errno::OPNOTSUPP | Errno::NOSYS) => return Self::default(),
            _ => read(|buffer| flistxattr(file, buffer)),
        };
        let unlisted = names.as_ref().err().map(|&cause| ("*".into(), Err(cause)));
        // There may be an ACL even if the list is too long, or cannot be read.
        let names = names.unwrap_or_else(|_| format!("{ACCESS_ACL}\0{DEFAULT_ACL}").into());
        let names = names.split(|&byte| byte == 0).map(OsStr::from_bytes);
        let all = names
            .filter(|&name| !name.is_empty() && !NOT_COPIED.iter().any(|&it| name == it))
            .map(|name| (name.into(), read(|buffer| fgetxattr(file, name, buffer))))
            .filter(|(_, value)| *value != Err(Errno::NODATA));
        Self(all.chain(unlisted).collect())
    }

    /// The widest mode that, with no ACL, gives nobody more than their `source` does. For a copy
    /// in another group, the members of either group may be anyone.
    pub(super) fn safe_mode(&self, source: &Metadata, has_group: bool) -> u32 {
        let allowed = self.0.iter().map(|(name, value)| match value {
            Ok(acl) if name == ACCESS_ACL => Acl(acl.clone()).as_mode(),
            Ok(acl) if name == NFS4_ACL && is_only_a_mode(acl) => 0o777,
            _ if is_access_acl(name) => 0o700,
            _ => 0o777,
        });
        let allowed = allowed.fold(0o777, |a, b| a & b);
        let mode = source.mode() & allowed;
        match has_group {
            true => mode,
            false => mode & 0o700 | ((mode >> 3 & mode & 7) * 0o011),
        }
    }

    /// For an output that keeps none of them. It leaves out the labels that the system gives every file.
    pub(crate) fn as_losses(&self, why: &str) -> Vec<Loss> {
        let names = self.0.iter().map(|(name, _)| name.clone());
        let losses = names.filter(|name| name != "security.selinux").map(|name| {
            let why = why.into();
            match is_access_acl(&name) {
                true => Loss::Acl { why },
                false => Loss::Attribute { name, why },
            }
        });
        losses.collect()
    }

    /// Gives `copy` these, and the owner, mode and times of their `source`. Says what it could not.
    pub(super) fn apply(&self, source: &Metadata, copy: &File) -> Vec<Loss> {
        // Each change costs the filesystem a transaction, even if it changes nothing.
        let owner = [source.uid(), source.gid()];
        let is_owned = |it: &Metadata| [it.uid(), it.gid()] == owner && !owner.contains(&UNMAPPED);
        let owned = copy.metadata().ok().filter(is_owned);
        // First, since a change of owner drops the set-ID bits and the capabilities.
        let group = Some(source.gid());
        let has_owner = owned.is_some() || fchown(copy, Some(source.uid()), group).is_ok();
        let has_group = has_owner || fchown(copy, None, group).is_ok();
        let special = 0o1000 | u32::from(has_group) << 10 | u32::from(has_owner) << 11;
        let mut mode = self.safe_mode(source, has_group);
        if !self.0.is_empty() {
            // Even the owner needs write permission to set a `user` attribute.
            set_mode(copy, 0o700);
        }

        let mut losses = Vec::new();
        // An ACL sets the mode too, so those go last.
        let is_acl = |name: &OsString| is_access_acl(name) || name == DEFAULT_ACL;
        let (acls, others): (Vec<_>, _) = self.0.iter().partition(|(name, _)| is_acl(name));
        for (name, value) in others.into_iter().chain(acls) {
            let set = |value: &Vec<u8>| fsetxattr(copy, name, value, XattrFlags::empty());
            let outcome = if is_access_acl(name) && !has_group {
                Err("the destination cannot have the source's group".into())
            } else {
                let outcome = value.as_ref().map_err(|&cause| cause).and_then(set);
                outcome.map_err(|cause| io::Error::from(cause).to_string())
            };
            match outcome {
                Ok(()) if is_access_acl(name) => {
                    mode = source.mode() & 0o777;
                }
                Ok(()) => {}
                Err(_) if name == NFS4_ACL && value.as_deref().is_ok_and(is_only_a_mode) => {}
                Err(why) if is_access_acl(name) => losses.push(Loss::Acl { why }),
                Err(why) => {
                    let name = name.clone();
                    losses.push(Loss::Attribute { name, why });
                }
            }
        }
        let whole = mode | source.mode() & special;
        if !(self.0.is_empty() && owned.is_some_and(|it| it.mode() & 0o7777 == whole)) {
            set_mode(copy, whole);
            if (copy.metadata()).is_ok_and(|it| it.mode() & !mode & 0o066 != 0) {
                losses.push(Loss::Mode);
            }
        }
        if let (Ok(accessed), Ok(modified)) = (source.accessed(), source.modified()) {
            let times = FileTimes::new().set_accessed(accessed);
            let _ = copy.set_times(times.set_modified(modified));
        }
        losses
    }
}

/// Gives the new file `copy` the owner, mode, times, ACL and extended attributes of `source`, as a job
/// does, and says which it could not.
pub fn copy_attributes(source: &File, copy: &File) -> io::Result<Vec<Loss>> {
    remove_acl(copy)?;
    Ok(Attributes::of(source).apply(&source.metadata()?, copy))
}

/// A folder's owner, mode, times, ACLs and extended attributes, to be given to another folder.
#[derive(Clone, Debug)]
pub struct FolderAttributes(Metadata, Attributes);

impl FolderAttributes {
    /// Those that `folder` has now.
    pub fn of(folder: &Path) -> Result<Self, Error> {
        let failed = |cause| ErrorKind::io("read", cause).at(folder);
        let open = open_folder(folder, 0).map_err(failed)?;
        Ok(Self(
            open.metadata().map_err(failed)?,
            Attributes::of(&open),
        ))
    }

    /// Gives them to `folder` as a job does to a file, and says which it could not.
    pub fn apply(&self, folder: &Path) -> Result<Vec<Loss>, Error> {
        let failed = |cause| ErrorKind::io("set its mode", cause).at(folder);
        let open = open_folder(folder, O_NOFOLLOW).map_err(failed)?;
        // It may have inherited ACLs, and the new mode would bring their entries into effect.
        if [ACCESS_ACL, DEFAULT_ACL]
            .iter()
            .any(|&name| has(&open, name))
        {
            set_mode(&open, 0o700);
            remove(&open, ACCESS_ACL).map_err(failed)?;
            remove(&open, DEFAULT_ACL).map_err(failed)?;
        }
        for (name, _) in Attributes::of(&open).0 {
            let is_kept = self.1.0.iter().any(|(kept, _)| *kept == name);
            if !is_kept && name.as_bytes().starts_with(b"user.") {
                let _ = fremovexattr(&open, &name);
            }
        }
        Ok(self.1.apply(&self.0, &open))
    }

    /// Shuts an existing `folder` to all but its owner, if it lets in anyone whom `source` keeps out.
    /// Files can then be put there before [`Self::apply`].
    pub fn shut_if_wider(&self, source: &Path, folder: &Path) {
        if let Ok(open) = open_folder(folder, O_NOFOLLOW)
            && (open.metadata()).is_ok_and(|it| grants_more((folder, &it), (source, &self.0)))
        {
            set_mode(&open, 0o700);
        }
    }
}

/// Whether `copy` may let in anyone, other than its owner, whom `source` keeps out.
pub(crate) fn grants_more(copy: (&Path, &Metadata), source: (&Path, &Metadata)) -> bool {
    let acl_of = |name: &Path| {
        getxattr_query(name, ACCESS_ACL).ok()?;
        read(|buffer| getxattr(name, ACCESS_ACL, buffer)).ok()
    };
    let has_group = copy.1.gid() == source.1.gid();
    match (acl_of(copy.0), acl_of(source.0)) {
        (Some(acl), original) => !has_group || original != Some(acl),
        (None, original) => {
            let only_the_acl = Attributes(Vec::from_iter(
                original.map(|it| (ACCESS_ACL.into(), Ok(it))),
            ));
            copy.1.mode() & 0o077 & !only_the_acl.safe_mode(source.1, has_group) != 0
        }
    }
}

fn is_access_acl(name: &OsStr) -> bool {
    name == ACCESS_ACL || name == NFS4_ACL
}

/// Whether an NFSv4 ACL names only the owner, the group and everyone. In XDR it is a count, and then
/// for each entry three words and a name.
fn is_only_a_mode(acl: &[u8]) -> bool {
    const NAMES: [&[u8]; 3] = [
        b"\0\0\0\x06OWNER@\0\0",
        b"\0\0\0\x06GROUP@\0\0",
        b"\0\0\0\x09EVERYONE@\0\0\0",
    ];
    let mut rest = acl.get(4..);
    while let Some(entry @ [_, ..]) = rest {
        rest = NAMES
            .iter()
            .find_map(|name| entry.get(12..)?.strip_prefix(*name));
    }
    rest.is_some()
}

fn open_folder(name: &Path, flags: i32) -> io::Result<File> {
    let flags = O_DIRECTORY | flags;
    File::options().read(true).custom_flags(flags).open(name)
}

pub(super) fn default_acl(folder: &Path) -> Option<Acl> {
    getxattr_query(folder, DEFAULT_ACL).ok()?;
    read(|buffer| getxattr(folder, DEFAULT_ACL, buffer))
        .ok()
        .map(Acl)
}

/// Removes the ACL that a new file has inherited from its folder, if any.
pub(super) fn remove_acl(file: &File) -> io::Result<()> {
    match has(file, ACCESS_ACL) {
        true => remove(file, ACCESS_ACL),
        false => Ok(()),
    }
}

/// A filesystem that has no modes, such as FAT, refuses.
pub(super) fn set_mode(file: &File, mode: u32) {
    let _ = file.set_permissions(Permissions::from_mode(mode));
}

fn has(file: &File, name: &str) -> bool {
    fgetxattr_query(file, name).is_ok()
}

fn remove(file: &File, name: &str) -> io::Result<()> {
    match fremovexattr(file, name) {
        Ok(()) | Err(Errno::NODATA) => Ok(()),
        Err(cause) => Err(cause.into()),
    }
}

fn read(call: impl FnOnce(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let mut buffer = vec![0; MAX_BYTES];
    call(&mut buffer).map(|length| buffer[..length].into())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::{Acl, Attributes, NFS4_ACL};

    #[test]
    fn without_an_nfs4_acl_that_names_anyone_only_the_owner_gets_in() {
        let mode = |who: &[u8]| {
            let entry = |who| [&[0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1][..], who].concat();
            let acl = [
                vec![0, 0, 0, 2],
                entry(who),
                entry(b"\0\0\0\x09EVERYONE@\0\0\0"),
            ]
            .concat();
            Attributes(vec![(NFS4_ACL.into(), Ok(acl))])
                .safe_mode(&fs::metadata("/").unwrap(), true)
        };
        assert_eq!(mode(b"\0\0\0\x06GROUP@\0\0") & 0o055, 0o055);
        assert_eq!(mode(b"\0\0\0\x08eve@site") & 0o077, 0);
    }

    #[test]
    fn the_mode_for_an_acl_gives_nobody_more() {
        let mode = |named: &[(u8, u8)]| {
            let base = [(Acl::OWNER, 6), (Acl::GROUP, 6), (Acl::OTHER, 4)];
            let entries = base.iter().chain(named);
            let entries = entries.flat_map(|&(tag, allowed)| [tag, 0, allowed, 0, 9, 0, 0, 0]);
            Acl([2, 0, 0, 0].into_iter().chain(entries).collect()).as_mode()
        };
        assert_eq!(mode(&[]), 0o664);
        assert_eq!(mode(&[(Acl::NAMED_USER, 7), (Acl::MASK, 7)]), 0o664);
        assert_eq!(mode(&[(Acl::NAMED_USER, 0), (Acl::MASK, 7)]), 0o600);
        assert_eq!(mode(&[(Acl::NAMED_GROUP, 0), (Acl::MASK, 7)]), 0o660);
        assert_eq!(mode(&[(Acl::NAMED_GROUP, 7), (Acl::MASK, 2)]), 0o620);
    }
}
