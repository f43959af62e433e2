//! Generates the gRPC services from `proto/`, with no need for protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["identity.proto", "operator.proto", "lifecycle.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().build_client(false).include_file("cnpgi.rs").compile_fds(files)?)
}
