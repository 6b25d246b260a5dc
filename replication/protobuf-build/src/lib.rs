//! The calls that `raft-proto`'s build script makes, answered with `protox`.
//!
//! The published `protobuf-build` runs a `protoc` that it bundles, and has none for Apple Silicon.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use protobuf::Message;
use protobuf::descriptor::FileDescriptorSet;
use protobuf_codegen::Customize;
use regex::Regex;

#[derive(Default)]
pub struct Builder {
    sources: PathBuf,
    includes: Vec<PathBuf>,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn search_dir_for_protos(&mut self, directory: &str) -> &mut Self {
        self.sources = directory.into();
        self
    }

    pub fn includes(&mut self, directories: &[String]) -> &mut Self {
        self.includes = directories.iter().map(PathBuf::from).collect();
        self
    }

    /// `protox` has Google's files built in, so this adds only `rustproto.proto`.
    pub fn include_google_protos(&mut self) -> &mut Self {
        self.includes.push(concat!(env!("CARGO_MANIFEST_DIR"), "/include").into());
        self
    }

    /// Writes a module for each source, and a `mod.rs`, to `$OUT_DIR/protos`.
    pub fn generate(&self) {
        self.write_modules().expect("cannot generate the Raft messages");
    }

    fn write_modules(&self) -> Result<(), Box<dyn Error>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.sources)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        let mut compiler = protox::Compiler::new(&self.includes)?;
        compiler.include_imports(true).include_source_info(true).open_files(&names)?;
        let set = FileDescriptorSet::parse_from_bytes(&compiler.encode_file_descriptor_set())?;

        let out_dir = PathBuf::from(env::var("OUT_DIR")?).join("protos");
        fs::create_dir_all(&out_dir)?;
        // As with the published crate, an unknown enum value is an error, and not the first variant.
        let lenient_read = Regex::new(
            r"::protobuf::rt::read_proto3_enum_with_unknown_fields_into\(wire_type, is, &mut (self\.\w+),.*\)\?",
        )?;
        let strict_read = "if wire_type != ::protobuf::wire_format::WireTypeVarint { \
             return Err(::protobuf::rt::unexpected_wire_type(wire_type)); } $1 = is.read_enum()?;";
        let mut modules = String::new();
        for file in protobuf_codegen::r#gen(set.get_file(), &names, &Customize::default()) {
            let code = String::from_utf8(file.content)?;
            fs::write(out_dir.join(&file.name), &*lenient_read.replace_all(&code, strict_read))?;
            modules += &format!("pub mod {};\n", file.name.trim_end_matches(".rs"));
        }
        Ok(fs::write(out_dir.join("mod.rs"), modules)?)
    }
}
