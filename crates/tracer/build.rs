fn main() {
    // No dynamic linker sees the tracer, so it may import nothing.
    println!("cargo::rustc-link-arg-cdylib=-nostartfiles");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,defs,-z,norelro,-Bsymbolic,-e,pagelab_start");
}
