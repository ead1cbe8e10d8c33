fn main() {
    // The hooks must be in place before any other constructor allocates, no hook may enter the
    // dynamic linker for lazy binding, and a missing symbol must fail the build, not the program.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,initfirst,-z,now,-z,defs");
    println!("cargo::rustc-link-lib=c");
}
