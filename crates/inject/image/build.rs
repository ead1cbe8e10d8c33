fn main() {
    // No dynamic linker sees the image: it may import nothing, and it relocates itself.
    println!("cargo::rustc-link-arg-cdylib=-nostartfiles");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,defs,-z,norelro,-Bsymbolic,-e,pagelab_entries");
}
