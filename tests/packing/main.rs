//! Compression and encryption, through the library and through the command.

mod command;
mod compression;
mod damage;
mod keys;
mod secrecy;
mod support;
