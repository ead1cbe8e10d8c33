// Built with another file, this makes the program link glibc.
package main

import "C"
