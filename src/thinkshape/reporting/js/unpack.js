// Reading what `pack` wrote.

const isPacked = (name) => Boolean(document.getElementById(`packed-${name}`));

function bytesOf(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  return bytes;
}

function unpackText(name) {
  const bytes = bytesOf(document.getElementById(`packed-${name}`).textContent);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

const unpack = async (name) => JSON.parse(await unpackText(name));

/** The page's policy lets it run only if its hash is the one that was installed. */
async function loadLibrary(name) {
  if (isPacked(name)) document.head.append(make("script", await unpackText(name)));
}
