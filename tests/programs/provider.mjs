// A real OpenID Connect provider on loopback, which logs in whoever is named.
// Usage: node provider.mjs MODULES PORT REDIRECT_URI. A login is SUBJECT,USERNAME,ADDRESS,VERIFIED.
import { createServer } from 'node:http'

const [modules, port, redirectUri] = process.argv.slice(2)
const { default: Provider } = await import(`${modules}/oidc-provider/lib/index.js`)
const people = new Map()

const provider = new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: 'gpuport', client_secret: 'test-secret', redirect_uris: [redirectUri] }],
  claims: { email: ['email', 'email_verified'], profile: ['name', 'preferred_username'] },
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => people.get(sub) }),
  renderError: (context, error) => { context.body = error }
})

async function interact (request, response) {
  const login = new URL(request.url, provider.issuer).searchParams.get('login')
  if (login === null) {
    response.setHeader('content-type', 'text/html')
    return response.end('<form><input name="login"><button>Continue</button></form>')
  }
  const [sub, username, email, verified] = login.split(',')
  if (!sub) return provider.interactionFinished(request, response, { error: 'access_denied' })
  people.set(sub, { sub, name: `Test ${username}`, preferred_username: username, email, email_verified: verified === 'yes' })
  const grant = new provider.Grant({ accountId: sub, clientId: 'gpuport' })
  grant.addOIDCScope('openid email profile')
  await provider.interactionFinished(request, response, { login: { accountId: sub }, consent: { grantId: await grant.save() } })
}

const serve = provider.callback()
createServer((request, response) => (request.url.startsWith('/interaction/') ? interact : serve)(request, response)).listen(port, '127.0.0.1')
