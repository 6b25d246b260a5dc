//! Compiles the contracts with `protox`, so that building needs no system `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

/// Messages of `metadata.proto` that `src/ids.rs` implements as newtypes.
const TYPED_IDS: [&str; 6] = ["ClientId", "ClusterId", "NodeId", "PeerId", "RegionId", "Timestamp"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let mut files = fs::read_dir("proto")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();

    // One descriptor set a file lets reflection show the public service alone.
    for file in &files {
        let mut compiler = protox::Compiler::new(["proto"])?;
        compiler.include_imports(true).include_source_info(true).open_file(file)?;
        let name = file.with_extension("descriptor");
        let name = name.file_name().ok_or("a contract has no file name")?;
        fs::write(out_dir.join(name), compiler.encode_file_descriptor_set())?;
    }

    let mut builder = tonic_prost_build::configure().bytes(".");
    for id in TYPED_IDS {
        builder = builder.extern_path(format!(".copra.metadata.{id}"), format!("crate::ids::{id}"));
    }
    builder.compile_fds(protox::compile(&files, ["proto"])?)?;
    Ok(())
}
