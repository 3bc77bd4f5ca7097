// SPDX-License-Identifier: MIT OR Apache-2.0
//! Sources, destinations and shards that are not paths.

use std::fs::{self, File};
use std::{io, thread};

use super::{BLOCK_BYTES, Encoded};
use crate::job::ec::{Encoding, Problem, Set};
use crate::job::{Endpoint, ErrorKind, Memory, Options};

fn named(k: u8, m: u8) -> Encoding {
    Encoding {
        name: Some("src".into()),
        ..Encoding::new(k, m)
    }
}

#[test]
fn shards_in_memory_and_behind_descriptors_are_those_that_a_path_gives() {
    let file = Encoded::new(2, 1, 300_001);
    let options = Options {
        force: true,
        ..Options::default()
    };
    let at = |name| file.scratch.path(name);
    fs::write(at("longer"), vec![7; 1 << 20]).unwrap();
    let longer = File::options().write(true).open(at("longer")).unwrap();
    let memory = Memory::default();
    let shards = [
        Endpoint::from(&memory),
        Endpoint::descriptor(File::create(at("empty")).unwrap()),
        Endpoint::descriptor(longer),
    ];
    let src = Memory::new([b"head", &file.content[..], b"tail"].concat());
    let src = Endpoint::from(&src).range(4..300_005);
    named(2, 1).to_shards(src, &shards, &options).unwrap();
    let [empty, longer] = ["empty", "longer"].map(|name| fs::read(at(name)).unwrap());
    let sound = Vec::from_iter(file.shards.iter().map(|name| fs::read(name).unwrap()));
    assert!([memory.take(), empty, longer] == *sound);

    let left = [
        Endpoint::from(&Memory::new(sound[2].clone())),
        Endpoint::descriptor(File::open(at("empty")).unwrap()),
    ];
    let set = Set::open_endpoints(&left).unwrap();
    set.decode(&memory, &options).unwrap();
    assert!(memory.take() == file.content);
    set.rebuild(&[(0, (&memory).into())], &options).unwrap();
    assert!(memory.take() == sound[0]);
    let homeless = set.repair(None, &options).unwrap_err();
    assert!(matches!(homeless.kind, ErrorKind::Shards(Problem::NoPlace)));
}

#[test]
fn a_pipe_gets_the_original_in_order_and_damage_is_counted_once() {
    // With 64 shards a span has four stripes, so nine spans take two rounds.
    let file = Encoded::new(3, 61, 3 * 35 * BLOCK_BYTES - 5);
    let mut shard = fs::read(&file.shards[2]).unwrap();
    shard[3 * BLOCK_BYTES] ^= 1;
    fs::write(&file.shards[2], shard).unwrap();
    let (mut from, to) = io::pipe().unwrap();
    let reader = thread::spawn(move || {
        let mut bytes = Vec::new();
        io::copy(&mut from, &mut bytes).map(|_| bytes).unwrap()
    });
    let set = Set::open(&file.shards[1..5]).unwrap();
    let outcome = set.decode(Endpoint::descriptor(to), &Options::default());
    let damage = outcome.unwrap().findings.pop().unwrap();
    assert!(damage.detail.starts_with("bad blocks: 1 of"), "{damage}");
    assert!(reader.join().unwrap() == file.content);
}

#[test]
fn wrong_destinations_and_a_nameless_source_are_refused() {
    let (src, memory) = (Memory::new(vec![1; 9]), Memory::default());
    let pipe = Endpoint::descriptor(io::pipe().unwrap().1);
    let refusal = |how: Encoding, shards: &[Endpoint]| {
        let outcome = how.to_shards(&src, shards, &Options::default());
        outcome.unwrap_err().to_string()
    };
    let twice = [(&memory).into(), (&memory).into()];
    assert!(refusal(Encoding::new(1, 1), &twice).contains("needs a name"));
    assert!(refusal(named(2, 1), &twice).contains("needs 3 destinations"));
    assert!(refusal(named(1, 1), &twice).contains("name another destination"));
    assert!(refusal(named(1, 1), &[(&memory).into(), pipe]).contains("not a regular file"));
    assert!(memory.take().is_empty());
}
