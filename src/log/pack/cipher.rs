//! XChaCha20-Poly1305. What it stores is the nonce, the ciphertext and the tag.

use chacha20poly1305::aead::inout::InOutBuf;
use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};

use crate::log::format::packing::{CIPHER_OVERHEAD, KeyId, NONCE_LEN, TAG_LEN};

/// It has no `Debug`, and its bytes are wiped when it is dropped.
pub(crate) struct Key {
    pub name: String,
    /// Boxed, so that moving the key leaves no copy behind.
    cipher: Box<XChaCha20Poly1305>,
}

impl Key {
    pub fn new(name: &str, secret: &[u8; 32]) -> Self {
        Self { name: name.to_owned(), cipher: Box::new(XChaCha20Poly1305::new(secret.into())) }
    }

    /// The start of the key stream, under a nonce that encrypts nothing else.
    pub fn id(&self, salt: u32) -> KeyId {
        let mut nonce = *b"file-channel key id ....";
        nonce[NONCE_LEN - 4..].copy_from_slice(&salt.to_le_bytes());
        let mut id = KeyId([0; 8]);
        let _tag =
            self.cipher.encrypt_inout_detached(&nonce.into(), &[], id.0.as_mut_slice().into());
        id
    }

    /// `None` only for more bytes than any frame holds.
    pub fn encrypt(&self, nonce: [u8; NONCE_LEN], context: &[u8], plain: &[u8]) -> Option<Vec<u8>> {
        let mut stored = Vec::with_capacity(plain.len() + CIPHER_OVERHEAD);
        stored.extend_from_slice(&nonce);
        stored.extend_from_slice(plain);
        let text = InOutBuf::from(&mut stored[NONCE_LEN..]);
        let tag = self.cipher.encrypt_inout_detached(&nonce.into(), context, text).ok()?;
        stored.extend_from_slice(&tag);
        Some(stored)
    }

    /// `None` unless this key encrypted exactly these bytes in this context.
    pub fn decrypt(&self, context: &[u8], stored: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = stored.split_first_chunk::<NONCE_LEN>()?;
        let (text, tag) = rest.split_last_chunk::<TAG_LEN>()?;
        let mut plain = text.to_vec();
        let text = InOutBuf::from(plain.as_mut_slice());
        self.cipher.decrypt_inout_detached(nonce.into(), context, text, tag.into()).ok()?;
        Some(plain)
    }
}
