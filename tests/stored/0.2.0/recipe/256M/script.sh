dmesg >/out/dmesg.txt
