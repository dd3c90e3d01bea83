"""Code that a converted checkpoint brings along. rlckpt never imports it, and only compiles it.

It names Ray's classes as Ray 2.40 has them. A checkpoint stores each function alone, so methods
use no `super()`, defaults are literals, and the only decorator is `property`. A later migration
compiles a function again by its name, so a name must keep its meaning and its globals.
"""
