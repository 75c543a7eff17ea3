"""Eye-dome lighting: darkens pixels whose neighbours have smaller depth, which shades points that have no normals.

VTK's built-in pass renders sparse points black.
"""

from vtkmodules.vtkRenderingOpenGL2 import (
    vtkOpenGLQuadHelper,
    vtkOpenGLRenderer,
    vtkOpenGLRenderUtilities,
    vtkTextureObject,
)

_GL_ZERO, _GL_ONE, _GL_SRC_COLOR, _GL_DEPTH_TEST, _GL_BLEND = 0, 1, 0x300, 0xB71, 0xBE2
_VERTEX_SHADER = vtkOpenGLRenderUtilities.GetFullScreenQuadVertexShader()
_FRAGMENT_SHADER = """//VTK::System::Dec
in vec2 texCoord;
uniform sampler2D depths;
uniform vec2 clipping;
uniform vec2 stride;
uniform float span;  // world length of one stride: at depth 1, or at any depth if orthographic
uniform int perspective;
//VTK::Output::Dec

float linearizeDepth(float stored) {
  return perspective == 1 ? clipping.x * clipping.y / mix(clipping.y, clipping.x, stored)
                          : mix(clipping.x, clipping.y, stored);
}

// Return the depth slope towards a neighbour. It saturates, so that occluded points remain visible.
float computeSlope(float depth, float run, vec2 direction) {
  float slope = max(depth - linearizeDepth(texture(depths, texCoord + direction * stride).r), 0.0) / run;
  return slope / (slope + 1.8);
}

void main() {
  float stored = texture(depths, texCoord).r;
  if (stored >= 1.0) discard;
  float depth = linearizeDepth(stored);
  float run = perspective == 1 ? span * depth : span;
  vec2 before = vec2(computeSlope(depth, run, vec2(-1, 0)), computeSlope(depth, run, vec2(0, -1)));
  vec2 after = vec2(computeSlope(depth, run, vec2(1, 0)), computeSlope(depth, run, vec2(0, 1)));
  // Smaller depth on both sides indicates a hole between points, which would render as a black pixel.
  vec2 gap = 0.8 * min(before, after);
  // The weights light the scene from the upper left.
  float shade = dot(before - gap, vec2(0.7, 0.5)) + dot(after - gap, vec2(1.2, 1.4));
  gl_FragData[0] = vec4(vec3(exp(-0.5 * shade)), 1.0);
}
"""


class EyeDomePass:
    def __init__(self, renderer: vtkOpenGLRenderer) -> None:
        self._renderer = renderer
        self._depth_texture = vtkTextureObject()
        self._quad: vtkOpenGLQuadHelper | None = None

    def shade_frame(self, stride: float, span: float) -> None:
        """Shade the rendered frame by comparing depths `stride` pixels apart. `span` is the shader uniform of that
        name."""
        window = self._renderer.GetRenderWindow()
        camera = self._renderer.GetActiveCamera()
        texture = self._depth_texture
        width, height = self._renderer.GetSize()
        if (program := window.GetShaderCache().ReadyShaderProgram(_VERTEX_SHADER, _FRAGMENT_SHADER, "")) is None:
            return
        self._quad = self._quad or vtkOpenGLQuadHelper(window, _VERTEX_SHADER, _FRAGMENT_SHADER, "")
        if (texture.GetWidth(), texture.GetHeight()) != (width, height):
            texture.SetContext(window)
            texture.AllocateDepth(width, height, vtkTextureObject.Fixed24)
            texture.SetWrapS(vtkTextureObject.ClampToEdge)
            texture.SetWrapT(vtkTextureObject.ClampToEdge)
        texture.CopyFromFrameBuffer(0, 0, 0, 0, width, height)
        texture.Activate()
        program.SetUniformi("depths", texture.GetTextureUnit())
        program.SetUniform2f("clipping", camera.GetClippingRange())
        program.SetUniform2f("stride", (stride / width, stride / height))
        program.SetUniformf("span", span)
        program.SetUniformi("perspective", int(not camera.GetParallelProjection()))
        state = window.GetState()
        state.Push()
        state.vtkglDisable(_GL_DEPTH_TEST)
        state.vtkglEnable(_GL_BLEND)
        state.vtkglBlendFuncSeparate(_GL_ZERO, _GL_SRC_COLOR, _GL_ZERO, _GL_ONE)
        self._quad.Render()
        state.Pop()
        texture.Deactivate()

    def release_resources(self) -> None:
        """Release the graphics resources. The OpenGL context must be current."""
        window = self._renderer.GetRenderWindow()
        if self._quad:
            self._quad.ReleaseGraphicsResources(window)
            self._depth_texture.ReleaseGraphicsResources(window)
        self._quad, self._depth_texture = None, vtkTextureObject()
