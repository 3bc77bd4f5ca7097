// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl ec`, and what its tests share.

mod damage;
mod format;
mod repair;
mod round_trip;
mod scrub;
mod segments;

use std::fs;

use crate::support::{Folder, noise, stderr};

const PAGE: usize = 4096;
const BLOCK: usize = 64 << 10;
/// Where the data starts in a shard of up to 64 MiB.
const DATA: usize = 2 * PAGE;

/// A folder with the shards of `f`, which itself is gone.
struct Shards {
    folder: Folder,
    content: Vec<u8>,
    sound: Vec<Vec<u8>>,
}

fn name(index: usize) -> String {
    format!("f.{index:02}.shard")
}

fn names(indices: impl IntoIterator<Item = usize>) -> String {
    indices.into_iter().map(name).collect::<Vec<_>>().join(" ")
}

impl Shards {
    fn new(k: usize, m: usize, length: usize) -> Self {
        let (folder, content) = (Folder::new(), noise(length));
        folder.write("f", &content);
        folder.succeeds(&format!("ec encode -k {k} -m {m} f ."));
        assert!(folder.take("f") == content);
        let sound = (0..k + m).map(|index| folder.read(name(index))).collect();
        Self {
            folder,
            content,
            sound,
        }
    }

    /// 4+2, with four blocks and a page in each shard.
    fn usual() -> Self {
        Self::new(4, 2, 16 * BLOCK + 1)
    }

    fn edit(&self, index: usize, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.folder.read(name(index));
        change(&mut bytes);
        self.folder.write(name(index), bytes);
    }

    fn spoil(&self, index: usize, block: usize) {
        self.edit(index, |bytes| bytes[DATA + block * BLOCK + 99] ^= 1);
    }

    fn remove(&self, index: usize) {
        fs::remove_file(self.folder.path(name(index))).unwrap();
    }

    /// A shard of another file that is also called `f`, and differs in one bit.
    fn stranger(&self, index: usize) -> Vec<u8> {
        let mut other = self.content.clone();
        other[0] ^= 1;
        fs::create_dir(self.folder.path("other")).unwrap();
        self.folder.write("other/f", other);
        self.folder.succeeds("ec encode -k 4 -m 2 other/f other");
        let shard = self.folder.read(format!("other/{}", name(index)));
        fs::remove_dir_all(self.folder.path("other")).unwrap();
        shard
    }

    /// Gives what decoding said.
    #[track_caller]
    fn decodes(&self, files: &str) -> String {
        let output = self.folder.succeeds(&format!("ec decode -o out {files}"));
        assert!(self.folder.take("out") == self.content, "{files}");
        stderr(&output)
    }

    /// Expects this status, and a line of output that starts with each of `lines`, and no other.
    #[track_caller]
    fn verifies(&self, files: &str, status: i32, lines: &[&str]) {
        let output = self.folder.csdctl(&format!("ec verify {files}"));
        let text = String::from_utf8(output.stdout.clone()).unwrap();
        let as_expected = output.status.code() == Some(status)
            && text.lines().count() == lines.len() + 1
            && lines
                .iter()
                .all(|start| text.lines().any(|line| line.starts_with(start)));
        assert!(as_expected, "{}\n{text}{}", output.status, stderr(&output));
    }

    /// Expects every shard to be as it was encoded once `files` are repaired.
    #[track_caller]
    fn repairs(&self, files: &str) {
        self.folder.succeeds(&format!("ec repair {files}"));
        for (index, sound) in self.sound.iter().enumerate() {
            assert!(self.folder.read(name(index)) == *sound, "shard {index}");
        }
    }

    /// Expects status 1, a message with each of `words`, and no change to any file.
    #[track_caller]
    fn refuses(&self, args: &str, words: &[&str]) {
        let files = || {
            self.folder
                .names()
                .into_iter()
                .map(|file| (fs::read(&file).ok(), file))
        };
        let before: Vec<_> = files().collect();
        let output = self.folder.csdctl(args);
        let message = stderr(&output);
        assert_eq!(output.status.code(), Some(1), "{args}: {message}");
        assert!(
            words.iter().all(|word| message.contains(word)),
            "{args}: {message}"
        );
        assert!(files().eq(before), "{args}");
    }
}
